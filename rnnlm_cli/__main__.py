from rnnlm_cli.commands.app import main

main()
