from sapwire.cli import main

main()
