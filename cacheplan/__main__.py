from cacheplan.cli import main

main(prog_name="cacheplan")
