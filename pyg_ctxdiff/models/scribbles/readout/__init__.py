"""A small trained network that judges how far nearness, colour and texture can be trusted."""
