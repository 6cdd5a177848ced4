"""Score records, and the rates and curves that follow from them."""
