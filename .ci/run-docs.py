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
