"""A scan's states, from queued to finished."""
