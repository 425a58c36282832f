"""The target-measure diffusion layer (Meng, Singh and Ravi, ICCV 2021)."""
