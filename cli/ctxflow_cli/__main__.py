from ctxflow_cli.main import main

main()
