from tfmigrate.cli.app import main

main()
