"""The manual's code is compiled, and its links lead somewhere."""

import re
import unittest

from programs import SOURCE, main

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").rglob("*.md"))]


def code_blocks(page, language=r"cpp|c\+\+"):
    return re.findall(rf"^ *```(?:{language})\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def lines_of(code):
    return "\n" + "".join(line.strip() + "\n" for line in code.splitlines() if line.strip())


class Docs(unittest.TestCase):
    def test_the_readme_opens_with_the_whole_of_hello(self):
        self.assertEqual(code_blocks(PAGES[0])[0], (SOURCE / "examples" / "hello.cpp").read_text())

    def test_each_code_block_is_a_run_of_lines_of_an_example(self):
        examples = [lines_of(path.read_text()) for path in (SOURCE / "examples").glob("*.cpp")]
        for page in PAGES:
            for block in code_blocks(page):
                with self.subTest(page=page.name):
                    self.assertTrue(any(lines_of(block) in example for example in examples), block)

    def test_each_block_of_c_is_a_run_of_lines_of_an_example(self):
        examples = [lines_of(path.read_text()) for path in (SOURCE / "examples").rglob("*.[ch]")]
        for page in PAGES:
            for block in code_blocks(page, "c"):
                self.assertTrue(any(lines_of(block) in example for example in examples), block)

    def test_each_link_to_a_file_finds_it(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
            for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose):
                self.assertTrue((page.parent / target).exists(), f"{page.name}: {target}")


if __name__ == "__main__":
    main()
