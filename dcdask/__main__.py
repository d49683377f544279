from dcdask.cli import main

main()
