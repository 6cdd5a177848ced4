from torchface.cli import main

main("train")
