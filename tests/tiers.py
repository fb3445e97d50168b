"""Which tests `make test` leaves to `make test-all`, and which CI repeats on Open MPI.

Each entry is the start of a test's name. Nearly all of a test's time is compilation, so the slow
ones are mostly further cases of a test that stays.
"""

SLOW = (
    "test_each_driver_takes_netkets_step[3",
    "test_each_driver_takes_netkets_step[2-real",
    "test_the_same_on_several_ranks",
    "test_collectives_and_shared_states[mpi4py]",
    "test_an_installed_copy_runs_on_two_ranks[git]",
    "test_an_exception_on_one_rank_ends_the_job[exit",
    "test_a_terminal_gets_a_bar_under_mpirun",
    "test_a_run_does_not_depend_on_the_rank_count",
    "test_the_search_finds_a_ground_state_away_from_zero_momentum",
    "test_other_parts_converge_too",
    "test_without_a_sector_a_python_system_finds_the_lowest_of_all",
    "test_one_step[real rbm-ising",
    "test_one_step[complex rbm",
    "test_two_sigma_holds_the_exact_energy_over_200_seeds[256",
    "test_the_scale_invariant_shift_in_blocks_of_columns[holomorphic",
    "test_the_scale_invariant_shift_in_blocks_of_columns[complex",
    "test_any_model_takes_the_right_natural_gradient[vit",
    "test_any_model_takes_the_right_natural_gradient[netket",
    "test_values_forces_and_natural_gradient_equal_netkets[bosons",
    "test_values_forces_and_natural_gradient_equal_netkets[fermions",
    "test_values_forces_and_natural_gradient_equal_netkets[phase",
    "test_a_finished_run_becomes_a_plain_netket_state[model1",
    "test_kfac_trains_an_nnx_model_and_sr_a_full_sum",
    "test_every_estimator_agrees_with_dense_algebra[heisenberg-sampler2",
    "test_the_lowest_states[symmetry1",
    "test_a_run_resumes_on_three_ranks_to_the_same_numbers",
    "test_the_costs_gradient_equals_finite_differences[3",
    "test_stops_are_collective_and_a_lone_call_ends_the_job",
    "test_idle_parameters_do_not_break_a_purely_scaled_shift",
    "test_every_estimator_agrees_with_dense_algebra[ising",
    "test_one_step[jastrow",
    "test_bosons_through_jax_and_through_the_host",
    "test_a_python_system_with_a_python_model",
)

ON_BOTH = (
    "test_two_hosts_equal_one_and_survive_a_cut_link",
    "test_an_exception_on_one_rank_ends_the_job[raise",
    "test_doctor_reports_each_rank",
    "test_the_launcher_of_the_other_mpi_is_refused",
)
