"""Who may open the console. No password is kept, and no secret but as its hash."""
