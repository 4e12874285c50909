"""From Python calls to graphs: the bare `Tensor`, open traces, promotion, reading values, and errors."""
