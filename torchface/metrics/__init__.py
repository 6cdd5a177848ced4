"""What a model answered for each test image, and the rates and curves that follow from that."""
