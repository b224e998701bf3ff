"""A sharded library in programs that use MPI in ways that it must not answer with an abort."""

import os
import subprocess

import pytest
import torch

from harness import Checker
from ranks import mpirun
from sharded_models import Mlp

PROGRAM = r"""
#include "model.h"
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static ingot_context *context;
static ingot_error error;

static void *run(void *label) {
  float x[21] = {0}, y[15];
  DLTensor in = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){3, 7}};
  DLTensor out = {y, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){3, 5}};
  const ingot_status status = ingot_run(context, NULL, &in, 1, &out, 1, NULL, &error);
  printf("%s: %s\n", (char *)label, status ? error.message : "ran");
  fflush(stdout);
  return NULL;
}

int main(int argc, char **argv) {
  const int starts_mpi = argc > 1;
  ingot_model *model;
  if (starts_mpi) {
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    MPI_Comm none = MPI_COMM_NULL;
    const ingot_model_options options = {.struct_size = sizeof options, .communicator = &none};
    printf("none: %s\n", model_load(&options, &model, &error) ? error.message : "loaded");
  }
  if (model_load(NULL, &model, &error) || ingot_context_create(model, NULL, &context, &error))
    return 1;
  pthread_t thread;
  pthread_create(&thread, NULL, run, "thread");
  pthread_join(thread, NULL);
  if (!starts_mpi && fork() == 0)
    exit(0);
  wait(NULL);
  run("main");
  if (starts_mpi) {
    MPI_Finalize();
    run("finalized");
  }
  ingot_context_free(context);
  ingot_model_free(model);
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    check = Checker("cpu", tmp_path_factory.mktemp("mpi"))
    archive = check.export(Mlp(), torch.randn(3, 7))
    folder = check.compile(archive, "--mesh", "tp=2", "--shard", "auto").library.parent
    (folder / "main.c").write_text(PROGRAM)
    options = "main.c", "-pthread", "-L.", "-lmodel", f"-Wl,-rpath,{folder}", "-o", "main"
    subprocess.run(["mpicc", *options], cwd=folder, check=True, env=os.environ | {"OMPI_CC": "cc"})
    return folder / "main"


def test_mpi_that_the_runtime_starts_serves_any_thread_and_survives_a_child(program):
    lines = mpirun(2, program, INGOT_TIMEOUT=10).stdout.splitlines()
    assert sorted(lines) == ["main: ran"] * 2 + ["thread: ran"] * 2


def test_the_programs_own_mpi_is_used_only_as_it_allows(program):
    lines = mpirun(2, program, "starts MPI", INGOT_MPI="libmpi.so.40").stdout.splitlines()
    said = dict(line.split(": ", 1) for line in lines)
    assert len(lines) == 2 * len(said)
    assert said["none"] == "the communicator is MPI_COMM_NULL"
    assert "only the thread that started MPI may use it" in said["thread"]
    assert said["main"] == "ran"
    assert "the program has already finalized MPI" in said["finalized"]
