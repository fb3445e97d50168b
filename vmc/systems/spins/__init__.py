"""Ground and excited states of spins, and of any discrete NetKet operator."""
