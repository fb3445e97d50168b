"""Trains without a config: script_driver.py FOLDER STEPS"""

import sys

import vmc

bonds = [(i, (i + 1) % 8) for i in range(8)]
hamiltonian = vmc.PauliSum(8, [(1.0, pair, bond) for bond in bonds for pair in ("xx", "yy", "zz")])
rule = vmc.ExchangeRule(vmc.SpinSpace(8, total_sz=0), bonds)
sampler = vmc.Metropolis(rule, n_samples=256, n_chains=64)
state = vmc.VariationalState(sampler, vmc.RBM(alpha=2), sign_rule=[1, -1] * 4, seed=3)
spring = vmc.SR(diag_shift=0.01, momentum=0.5, max_step=0.3)
driver = vmc.VMC(hamiltonian, 0.02, variational_state=state, preconditioner=spring)
driver.run(int(sys.argv[2]), out=sys.argv[1])
