from sidelong.cli import main

main()
