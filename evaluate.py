from torchface.cli import main

main("evaluate")
