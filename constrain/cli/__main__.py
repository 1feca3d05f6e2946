from constrain.cli import main

main()
