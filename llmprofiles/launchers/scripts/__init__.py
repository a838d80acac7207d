"""Scripts in sh, cmd and PowerShell: from text to tokens, to steps, to the commands that run."""
