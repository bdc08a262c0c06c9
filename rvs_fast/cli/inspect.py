"""Print a dataset's episodes, spaces and returns, with warnings about likely data errors."""

from argparse import ArgumentParser, Namespace

from rvs_fast.cli.source import add_source_arguments, load_source_with_warnings


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    parser.add_argument("--plot", metavar="FILE", help="plot the returns to a .png, .svg or .pdf")
    add_source_arguments(parser)


def run(args: Namespace) -> None:
    """Print the summary, and write the plot if one is requested."""
    from rvs_fast.data.summary import plot_returns, summarize

    data, reader_warnings = load_source_with_warnings(args)
    print(summarize(data, reader_warnings))
    if args.plot:
        plot_returns(data, args.plot)
        print(f"\nWrote {args.plot}")
