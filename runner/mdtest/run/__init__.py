"""Running specs: the dispatcher, the attempts of a spec, and the policy that decides them."""
