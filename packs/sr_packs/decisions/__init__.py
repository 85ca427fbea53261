"""Choice, yes/no and score questions: what every decision family shares."""
