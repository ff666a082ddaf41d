"""Plain data, and pure functions of it. Nothing here touches the machine or a framework."""
