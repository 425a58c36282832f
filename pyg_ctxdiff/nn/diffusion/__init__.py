"""Context-guided diffusion (Kim, Tompkin, Pfister and Theobalt, ICCV 2015)."""
