"""What a reader sees of an explanation."""

import html
import re


def page_of(explanation):
    return html.unescape(re.search('srcdoc="([^"]*)"', explanation._repr_html_())[1])


def text_of(explanation):
    return html.unescape(re.sub("<[^>]+>", "", page_of(explanation).partition("<body>")[2]))


def part_of(explanation, heading):
    """The HTML of the section under this heading, or nothing."""
    return page_of(explanation).partition(f"<h2>{heading}</h2>")[2].partition("</section>")[0]


def marks_in(part):
    return [html.unescape(mark) for mark in re.findall("<mark[^>]*>(.*?)</mark>", part)]
