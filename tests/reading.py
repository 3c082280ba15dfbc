"""What a reader sees of a result in a notebook."""

import html
import re


def page_of(result):
    return html.unescape(re.search('srcdoc="([^"]*)"', result._repr_html_())[1])


def text_of(result):
    return html.unescape(re.sub("<[^>]+>", "", page_of(result).partition("<body>")[2]))


def part_of(result, heading):
    """The HTML of the section under this heading, or nothing."""
    return page_of(result).partition(f"<h2>{heading}</h2>")[2].partition("</section>")[0]


def marks_in(part):
    return [html.unescape(mark) for mark in re.findall("<mark[^>]*>(.*?)</mark>", part)]
