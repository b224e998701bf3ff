# It builds all of ingot again, so that test runs only when INGOT_CONDA is set.
ELSEWHERE = {"micromamba": "test/e2e/test_builds.py"}


def verify(page):
    for shell, query in ("zsh", "whence _ingot"), ("fish", "complete -c ingot | string length -q"):
        page.save(shell, f"start.{shell}")
        page.run(f"echo '{query}' >>start.{shell} && HOME=$PWD {shell} start.{shell}")
