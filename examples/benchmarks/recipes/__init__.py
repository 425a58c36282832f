"""The training recipes behind the published figures: data, augmentation and schedules."""
