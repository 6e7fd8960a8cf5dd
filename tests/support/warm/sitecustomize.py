"""Spares a job's worker its seconds of importing torch and transformers, which would be most of the tests' time.

Run as a program, this imports them once and then forks a worker for each caller. On the PYTHONPATH, it turns a process
that was started as a worker into such a caller, which hands over its files and ends as the fork does. The product's own
modules are still imported anew each time.
"""

import os
import sys

ADDRESS = "TEST_WARM_WORKERS"
WORKER = ["-P", "-m", "dflash_core.jobs.worker"]
READ_ON_IMPORT = ("HF_", "TRANSFORMERS_", "OMP_", "CUDA_", "PYTHON", "USE_HUB_", "XDG_", "HOME")
LIBRARIES = (
    "accelerate",
    "scipy.special",
    "transformers.models.auto.tokenization_auto",
    "transformers.quantizers.auto",
)
MODELS = ("llama", "qwen3", "qwen3_5", "qwen3_5_moe")


def conditions():
    """A worker that differs in these starts as it would anywhere."""
    return [sys.prefix, {name: value for name, value in os.environ.items() if name.startswith(READ_ON_IMPORT)}]


def call():
    import json
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(os.environ[ADDRESS])
        asked = [conditions(), dict(os.environ), os.getcwd(), sys.orig_argv[-1]]  # noqa: PTH109
        socket.send_fds(line, [json.dumps(asked).encode()], [0, 1, 2])
        if status := line.recv(16):
            if int(status) < 0:
                os.kill(os.getpid(), -int(status))
            os._exit(int(status))


def attend(line, own_conditions):
    """In a fork. Closing the line without a status tells the caller to do the work itself."""
    import contextlib
    import json
    import runpy
    import signal
    import socket
    import threading

    message, files, *_ = socket.recv_fds(line, 2**17, 3)
    theirs, environment, folder, run_id = json.loads(message)
    if theirs != own_conditions:
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (worker := os.fork()) == 0:
        line.close()
        os.setsid()
        os.chdir(folder)
        for number, file in enumerate(files):
            os.dup2(file, number)
            os.close(file)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv = [WORKER[-1], run_id]
        runpy.run_module(WORKER[-1], run_name="__main__")
    for file in files:
        os.close(file)

    def end_with_the_caller():
        with contextlib.suppress(OSError):
            line.recv(1)
            os.kill(worker, signal.SIGKILL)

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    line.send(str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])).encode())
    os._exit(0)


def serve(descriptor):
    import gc
    import select
    import signal
    import socket
    from importlib import import_module

    from dflash_core.hub_kernels import forbid_hub_kernels_unless_allowed

    listener, own_conditions = socket.socket(fileno=descriptor), conditions()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.set_threshold(50_000)
    forbid_hub_kernels_unless_allowed()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        for name in (*LIBRARIES, *(f"transformers.models.{model}.modeling_{model}" for model in MODELS)):
            import_module(name)
        gc.freeze()
        with listener.accept()[0] as line:
            if os.fork() == 0:
                listener.close()
                attend(line, own_conditions)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
elif sys.orig_argv[1:4] == WORKER and ADDRESS in os.environ:
    call()
