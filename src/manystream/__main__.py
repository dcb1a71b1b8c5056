from manystream.cli.main import main

main()
