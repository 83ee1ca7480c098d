from hama_ops.cli import main

main()
