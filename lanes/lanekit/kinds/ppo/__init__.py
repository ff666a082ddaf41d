"""ppo: one whole training step of an actor and a critic."""
