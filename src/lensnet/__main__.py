from lensnet.cli import main

main()
