from vlmprune.cli import main

main()
