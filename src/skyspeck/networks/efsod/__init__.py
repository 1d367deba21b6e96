"""EFSOD: an edge-enhanced super-resolution GAN that feeds Faster R-CNN, trained as one."""
