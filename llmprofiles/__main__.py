from llmprofiles.cli import main

main()
