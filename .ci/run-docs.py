"""Runs the manual's `sh` blocks in a scratch folder, its `python` blocks, and its `sql` blocks in DuckDB, and checks its links.

    run-docs.py FOLDER_OF_TRACEDAT PROJECT

An `output` block must be what the block before it printed. In it, `...` stands for the rest of a line or for whole lines.
"""

import contextlib
import io
import os
import pathlib
import re
import subprocess
import sys
import tempfile

import duckdb

project = pathlib.Path(sys.argv[2]).resolve()
os.environ["PATH"] = f"{pathlib.Path(sys.argv[1]).resolve()}:{os.environ['PATH']}"
for page in [*project.glob("*.md"), *project.glob("docs/*.md")]:
    text = page.read_text()
    for path, heading in re.findall(r"(?:\]\(|\n\[[a-z-]+\]: )(?!http)([^)#\s]*)#?([^)\s]*)", text):
        target = page.parent / path if path else page
        assert target.exists(), (page, path)
        assert not heading or re.search(f"(?im)^#+ {heading.replace('-', '[- ]')}$", target.read_text()), (page, heading)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.symlink(project / "testdata", "testdata")
        names = {}
        for language, block in re.findall(r"(?ms)^```(sh|sql|python|output)\n(.*?)^```", text):
            print(f"{page.name}: {block.splitlines()[0]}")
            if language == "sh":
                printed = subprocess.run(["bash", "-e", "-c", block], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
                assert printed.returncode == 0, printed.stdout
                printed = printed.stdout
            elif language == "python":
                with contextlib.redirect_stdout(io.StringIO()) as out:
                    exec(block, names)
                printed = out.getvalue()
            elif language == "sql":
                assert duckdb.sql(block).fetchall()
                printed = str(duckdb.sql(block))
            else:
                pattern = re.escape(block.rstrip()).replace("\n" + re.escape("..."), "\n(?s:.*)").replace(re.escape("..."), ".*")
                assert re.fullmatch(pattern, re.sub(" +\n", "\n", printed).rstrip()), printed
