from kibitz_services.cli.app import main

main()
