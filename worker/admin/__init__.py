"""An administrator's actions: retry, resend, reprocess, withdraw, erase, back up and restore."""
