ELSEWHERE = {
    "--shard plan.json": "test/e2e/test_sharding_commands.py",
    "mpirun": "test/e2e/test_sharding_commands.py",
    "ingot compile rank": "test/e2e/test_sharding_commands.py",
}
