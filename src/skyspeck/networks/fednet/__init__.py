"""YOLOv5s, and FEDNet: that network with fine-grained downsampling, a Swin neck and Shape-IoU."""
