"""The console, typed at in tmux. Most tests share one cluster, each with a console of its own.

tmux may show half of a drawing, so each part of a screen is awaited by itself."""

import re
import signal

import pytest

from harness import BUILD, Raytop, Terminal, wait_until

CLUSTER = """
    cluster_name: demo
    provider: {type: process}
    max_workers: 3
    head_node_type: head
    available_node_types:
      head: {resources: {CPU: 0, GPU: 0}}
      small: {resources: {CPU: 8, GPU: 2}, min_workers: 1, max_workers: 1}
      big: {resources: {CPU: 64, GPU: 0}, max_workers: 2}
    raytop: {prices: {head: 0.5, small: 1, big: 4}}
"""


@pytest.fixture(scope="module")
def raytop():
    with Raytop() as runner:
        runner.write("cluster.yaml", CLUSTER)
        runner.batch("up")
        yield runner


@pytest.fixture
def console(raytop):
    """Opens one. Each is left with q, so that the sanitizers see it end."""
    opened = []

    def open_console(*args, **options):
        opened.append(raytop.terminal(*args, **options))
        opened[-1].await_text("healthy")
        return opened[-1]

    yield open_console
    for terminal in opened:
        terminal.keys("q")
        assert terminal.await_exit() == 0
    live = [job["id"] for job in raytop.json("jobs") if not job["ended"]]
    if live:
        raytop.batch("cancel", *live)
        raytop.batch("wait", *live, status=None)


def submit(raytop, name, *command, options=()):
    return raytop.batch("submit", "--name", name, *options, "--", *command).stdout.strip()


def job(raytop, name):
    return [row for row in raytop.json("jobs") if row["name"] == name][-1]


def line(*parts):
    return re.compile(".*".join(parts))


def select_job(terminal, name):
    terminal.type(f"3/{name}\r")
    return terminal.await_text(re.compile(rf"╭─ Jobs  /{name} .*▌[^\n]*{name}.*Esc clear", re.S))


def await_modes(terminal, mouse, alternate_screen, cursor):
    flags = "#{mouse_any_flag}#{alternate_on}#{cursor_flag}"
    wanted = f"{mouse:d}{alternate_screen:d}{cursor:d}\n"
    wait_until(lambda: terminal.tmux("display", "-p", flags) == wanted, f"the modes {wanted}")


def click(terminal, text):
    rows = terminal.await_text(text).splitlines()
    y = next(index for index, row in enumerate(rows) if text in row)
    terminal.type(f"\x1b[<0;{rows[y].index(text) + 1};{y + 1}M\x1b[<0;1;1m")


def test_the_overview_fits_80_by_24_and_says_what_to_do(console):
    terminal = console(columns=80, rows=24)
    terminal.await_text("No jobs yet. Press s to submit one.")
    rows = terminal.await_text("q leave").splitlines()
    assert line("raytop  demo  embedded  ● 2 healthy", "cost 1.50/h").search(rows[0])
    assert line("CPU", "0/8 reserved").search(rows[3])
    assert any(line("n1", "small", "● healthy", "min_workers").search(row) for row in rows)
    assert line("s submit", r"\? help  q leave").search(rows[23])
    terminal.await_text(re.compile("Resources.*Nodes.*Demands.*Nothing is waiting.*Jobs", re.S))
    for key, advice in ("4", "No tasks."), ("5", "No actors."), ("6", "No placement groups."):
        terminal.keys(key)
        terminal.await_text(advice)


@pytest.mark.parametrize("columns", [120, 180])
def test_the_overview_gives_a_job_s_output_no_more_room_than_it_fills(raytop, console, columns):
    raytop.batch("submit", "--wait", "--", "true")
    terminal = console(columns=columns, rows=48)
    terminal.await_text(re.compile(r"Output of job.*\n.*It printed nothing.*\n(╰.*\n)?.*Events"))
    raytop.batch("submit", "--wait", "--", "seq", "-f", "line %g", "8")
    terminal.keys("3", "g", "1")
    terminal.await_text(re.compile(r"Demands.*line 1\b.*line 8\b", re.S))


def test_the_form_forecasts_edits_and_remembers(raytop, console):
    raytop.write("code/say.sh", 'echo "from the snapshot: $1"\n')
    terminal = console()
    terminal.keys("s")
    terminal.await_text("It would start now.")
    terminal.type("say.sh 'two words'\x01sh \t")
    for cpus, forecast in [("32", "would launch 1 big node"), ("900", "would wait: needs 900"),
                           ("lots", "✗ CPUs:"), ("2", "It would start now.")]:
        terminal.type("\x15" + cpus)
        terminal.await_text(forecast)
    terminal.type("\t\t\t\tnowhere\tsayer\t7\r")
    terminal.await_text(line("✗", "nowhere"))
    terminal.type("\x1b[Z\x1b[Z\x15code\rl")
    terminal.await_text("from the snapshot: two words")
    made = job(raytop, "sayer")
    assert made["command"] == ["sh", "say.sh", "two words"]
    assert (made["resources"], made["priority"]) == ({"CPU": 2}, 7)

    terminal.keys("Escape", "r", "y")
    copy = int(made["id"]) + 1
    terminal.await_text(re.compile(f"▌{copy} +sayer"))
    terminal.keys("l")
    terminal.await_text(re.compile(rf"job {copy} \(sayer\).*\nfrom the snapshot"))
    terminal.keys("e")
    terminal.await_text(re.compile(r"Command +sh say.sh 'two words'.*CPUs +2 ", re.S))
    terminal.keys("Escape", "s", "Up")
    terminal.await_text(re.compile(r"Command +sh say.sh 'two words'.*CPUs +the engine", re.S))
    terminal.keys("Escape")


def test_a_paste_is_text_and_never_keys(raytop, console):
    terminal = console()
    terminal.tmux("set-buffer", "echo one | tr o O\necho q two", ";", "paste-buffer", "-p")
    terminal.keys("s")
    terminal.await_text("Submit a job")
    terminal.tmux("paste-buffer", "-p")
    terminal.await_text("tr o O↵echo q two")
    terminal.type("\rl")
    terminal.await_text("One\nq two")


def test_marks_filter_sort_priority_and_why(raytop, console):
    for name in "queue-b", "queue-c", "queue-a":
        submit(raytop, name, "true", options=["--cpus", "999"])
    terminal = console()
    terminal.type("3/queue-\r>>")
    terminal.await_text(re.compile(r"NAME↑.*queue-a.*queue-b.*queue-c", re.S))
    terminal.keys("I")
    terminal.await_text(re.compile(r"NAME↓.*queue-c.*queue-b.*queue-a", re.S))
    terminal.keys("w")
    terminal.await_text(re.compile(r"Why: job \d+ \(queue-c\).*needs 999 CPU", re.S))
    terminal.keys("Escape")
    terminal.type("phigh\r")
    terminal.await_text("Type a whole number")
    terminal.type("\x155\r")
    wait_until(lambda: job(raytop, "queue-c")["priority"] == 5, "the new priority")

    terminal.type("  xn")
    terminal.await_text("2 marked")
    terminal.keys("x")
    terminal.await_text("Cancel 2 jobs:")
    assert not job(raytop, "queue-c")["ended"]
    terminal.keys("y")
    terminal.await_text(re.compile(r"-c .*cancelled.*-b .*cancelled.*-a .*pending", re.S))
    terminal.keys("Enter")
    terminal.await_text(re.compile(r"Why +needs 999 CPU.*Command +true.*was submitted", re.S))


def test_gpus_name_their_users_and_the_map_its_nodes(raytop, console):
    submit(raytop, "trainer", "sleep", "600", options=["--gpus", "1", "--user", "vision"])
    terminal = console()
    terminal.await_text(line("trainer", "running", "sleep 600"))
    terminal.keys("8")
    terminal.await_text(re.compile(r"n1:0 .*vision: job \d+ \(trainer\).*\n.*n1:1 .*free"))
    terminal.keys("9", "m", "m", "Right")
    for part in "n1  small  healthy", line("Map", "GPU reserved"), line("n1 +50%"):
        terminal.await_text(part)


def test_only_colours_get_from_a_job_to_the_terminal(raytop, console):
    program = (r"printf '\033]2;stolen\007\033[?1049l\033[2J\033[31mred\033[m 日本\n"
               r" 10%%\r100%%\n'; printf %0150d 7; echo; sleep 600")
    submit(raytop, "日本語\x1b[2J", "true")
    number = submit(raytop, "日本語", "sh", "-c", program)
    terminal = console(columns=100)
    select_job(terminal, "日本語")
    terminal.await_text("日本語\\x1b[2J")
    terminal.type("/ sleep\ra")
    terminal.await_text("red 日本\n100%\n" + "0" * 100 + "\n" + "0" * 49 + "7\n")
    assert "\x1b[31mred" in terminal.screen(colours=True)
    assert "stolen" not in terminal.tmux("display", "-p", "#{pane_title}")
    await_modes(terminal, mouse=True, alternate_screen=True, cursor=False)
    terminal.keys("W")
    terminal.await_gone("07\n")
    terminal.keys("C-c")
    terminal.await_text("╭─ Jobs")

    def detach_again():  # good news fades, so a stalled test may need another look
        terminal.keys("a", "C-c")
        return terminal.await_text(f"Detached from job {number}", timeout=5)

    wait_until(detach_again)
    assert job(raytop, "日本語")["state"] == "running"


def test_a_popup_leaves_wide_characters_whole(raytop, console):
    wide = "語" * 39
    raytop.batch("wait", submit(raytop, "wide", "sh", "-c",
                                f"for n in $(seq 15); do echo {wide}; echo x{wide}; done"))
    terminal = console(columns=80, rows=24)
    select_job(terminal, "wide")
    terminal.keys("l")
    before = terminal.await_text(f"{wide}\nx{wide}\n Esc").splitlines()[3:-1]
    terminal.keys("r")
    for part in "Resubmit job", "\n語語語 │", "\nx語語語│":
        terminal.await_text(part)
    terminal.keys("n")
    wait_until(lambda: terminal.screen().splitlines()[3:-1] == before, terminal.screen)


def test_a_long_log_is_searched_and_never_loaded(raytop, console):
    program = "seq 1 2000000; echo The Needle; seq 2000001 4000000"
    raytop.batch("wait", submit(raytop, "long-log", "sh", "-c", program))
    terminal = console(rows=24)
    select_job(terminal, "long-log")
    terminal.keys("l")
    terminal.await_text("3999999\n4000000\n")
    terminal.keys("k", "k")
    terminal.await_text(re.compile(r"3999998\n Esc back"))
    terminal.type("/needle\r")
    terminal.await_text("1999999\n2000000\nThe Needle\n2000001\n")
    terminal.keys("n")
    terminal.await_text('No later match for "needle"')
    terminal.keys("g")
    terminal.await_text("──\n1\n2\n3\n")
    terminal.keys("PgDn")
    terminal.await_text("──\n20\n21\n")
    terminal.keys("f")
    terminal.await_text("3999999\n4000000\n")


def test_capacity_is_requested_drained_and_released(raytop, console):
    terminal = console()
    terminal.type("cCPU=40\r")
    terminal.await_text(line("big", "healthy", "request"))
    terminal.keys("C")
    terminal.await_text("Release it?")
    terminal.keys("y")
    terminal.await_text(line("big", "healthy", "idle"))
    terminal.type("2/big\rd")
    terminal.await_text(line("Drain node", r"\(big\)\?"))
    terminal.keys("y")
    terminal.await_text("No node matches the filter")


def test_the_prompt_completes_and_runs_commands(console):
    terminal = console()
    terminal.type(":stat\t\r")
    terminal.await_text(re.compile("✓ done.*Autoscaler status", re.S))
    terminal.keys("Escape")
    terminal.type(":eve\t\r")
    terminal.await_text(line("Events", r"\n.*TIME"))
    terminal.type(":sattus\r")
    terminal.await_text("did you mean status?")
    terminal.keys("Escape")
    terminal.type(":down --purge\r")
    terminal.await_text("run raytop down in a shell")
    terminal.type(":down\r")
    terminal.await_text("Type its name")
    terminal.type("dmeo\r")
    terminal.await_text("That is not the cluster's name.")
    terminal.keys("Escape")


@pytest.mark.parametrize("keys", ["2jS", ":ssh\r"])
def test_a_shell_borrows_the_terminal(console, keys):
    terminal = console()
    terminal.type(keys)
    terminal.await_text(re.compile(r"[#$]\s*\Z"))
    terminal.type("echo $((6 * 7))\r")
    terminal.await_text(re.compile(r"^42$", re.M))
    terminal.type("exit\r")
    terminal.await_text("Overview")


def test_the_mouse(console):
    terminal = console()
    terminal.await_text("Tab pane")
    click(terminal, "Nodes")
    terminal.await_text("╭─ Nodes")
    terminal.await_gone("Tab pane")  # the last line, so no row of the overview is left
    click(terminal, "n1  ")
    terminal.await_text("▌n1")
    terminal.type("\x1b[<64;5;5M")
    terminal.await_text("▌head")
    click(terminal, "TYPE")
    terminal.await_text("TYPE↑")
    click(terminal, "help")
    terminal.await_text("cancel a job")
    await_modes(console("--no-mouse"), mouse=False, alternate_screen=True, cursor=False)


def test_every_pane_survives_every_size(raytop, console):
    submit(raytop, "sized", "sh", "-c", "seq 100; sleep 600")
    terminal = console()
    tty = terminal.tmux("display", "-p", "#{pane_tty}").strip()
    for columns, rows in (1, 1), (7, 3), (30, 8), (250, 70):
        terminal.resize(columns, rows)  # tmux passes it on late, and skips sizes that do not last
        wait_until(lambda: raytop.machine.run("stty", "-F", tty, "size").stdout.split() ==
                   [str(rows), str(columns)], "the new size")
        for key in "1", "9", "3", "Enter", "l", "?", "s", "Escape":
            terminal.keys(key)
    terminal.await_text(re.compile(r"\A raytop .{230,}\d\d:\d\d:\d\d\n"))
    terminal.keys("3")
    terminal.await_text(re.compile(r"╭─ Jobs.*\n.*COMMAND"))
    terminal.resize(60, 20)
    assert "COMMAND" not in terminal.await_text(re.compile(r"STATE.*WHY +│"))


def test_plain_terminals(console):
    assert "\x1b[38;5;" in console().screen(colours=True)
    colourless = console(env={"NO_COLOR": "1"}).screen(colours=True)
    assert not re.search(r"\x1b\[[0-9;]*[34][0-8]", colourless)
    for terminal in console("--ascii"), console(env={"LANG": "C"}):
        for view in line("Resources"), line("Map", "CPU reserved"):
            terminal.await_text("q leave")
            assert terminal.await_text(view).isascii()
            terminal.keys("9")
    light = console()
    light.type("\x1b]11;rgb:ffff/ffff/ffff\x1b\\")
    wait_until(lambda: "48;5;254m" in light.screen(colours=True), "the light theme")


def test_readonly_changes_nothing(raytop, console):
    number = submit(raytop, "guarded", "sleep", "600")
    terminal = console("--readonly")
    assert "cancel" not in select_job(terminal, "guarded")
    for keys in "x", "s", "T", "S", f":cancel {number}\r":
        terminal.type(keys)
        terminal.await_text("This console is read-only.")
        terminal.keys("k")
        terminal.await_gone("This console is read-only.")
    assert not job(raytop, "guarded")["ended"]


def test_the_settings_file(raytop, console):
    settings = raytop.write("xdg/raytop/console.conf", "key submit n\ncolumns nodes why id\n")
    env = {"XDG_CONFIG_HOME": raytop.cwd / "xdg"}
    terminal = console("--ascii", env=env)
    terminal.keys("2")
    terminal.await_text(re.compile(r"WHY +NODE +\|.*n submit", re.S))
    terminal.keys("?")
    terminal.await_text(re.compile(r" n +submit a job"))
    settings.write_text("\nkey sumbit n\n")
    broken = Terminal(raytop.machine, "sh", "-c", "raytop; echo status $?; read line", env=env,
                      columns=200)
    assert "line 2: there is no action `sumbit`" in broken.await_text("status 2")


def test_pause_and_a_lost_link_show_the_age_of_the_data(raytop, console):
    terminal = console()
    terminal.keys("Z")
    terminal.await_text("Paused. This data is")
    submit(raytop, "meanwhile", "true")
    assert "meanwhile" not in terminal.await_text(re.compile(r"This data is (?!1s)\d"))
    terminal.keys("Z")
    terminal.await_text("meanwhile")

    keeper, core = raytop.processes("raytopd core")[:2]
    keeper.kill(signal.SIGSTOP)  # or the core would be back before the banner is seen
    core.kill()
    terminal.await_text(re.compile(r"Link lost. This data is \d+s old.*meanwhile", re.S))
    keeper.kill(signal.SIGCONT)
    submit(raytop, "afterwards", "true")
    terminal.await_text("afterwards")
    terminal.await_gone("Link lost")


def test_keys_typed_ahead_wait_for_a_slow_submit(raytop, console):
    patient, hasty, unlucky = console(), console(), console()
    core = raytop.core()
    core.kill(signal.SIGSTOP)
    try:
        patient.type("secho at last\rl")
        hasty.type("secho unwatched\rl")
        hasty.await_text("Submitting")
        hasty.keys("Escape")
        hasty.await_text("The job is still being sent.")
        unlucky.type("strue")
        unlucky.keys("BTab")
        unlucky.type("--after nothing\r")
        unlucky.await_text("Submitting")
        unlucky.keys("Escape")
        unlucky.await_text("The job is still being sent.")
        patient.await_text("Link lost")
    finally:
        core.kill(signal.SIGCONT)
    unlucky.await_text("Sending the job did not work")
    unlucky.keys("Escape")
    unlucky.await_gone("Sending the job did not work")
    patient.await_text("\nat last\n")
    wait_until(lambda: ["echo", "unwatched"] in [row["command"] for row in raytop.json("jobs")],
               "the job whose form was closed")


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM, signal.SIGABRT, "C-z"])
def test_the_terminal_is_given_back(raytop, ending):
    shell = Terminal(raytop.machine, "bash", "--norc", env={"PS1": "shell> "})
    shell.type(f"ulimit -c 0; was=$(stty -g); {BUILD}/raytop --theme dark\r")
    shell.await_text("healthy")
    if isinstance(ending, str):
        shell.keys(ending)
    else:
        raytop.processes("raytop --theme")[-1].kill(ending)
    shell.await_text(re.compile(r"shell>\s*\Z"))
    await_modes(shell, mouse=False, alternate_screen=False, cursor=True)
    shell.type('test "$was" = "$(stty -g)" && echo un""changed\r')
    shell.await_text("unchanged")
    if ending == "C-z":
        shell.type("fg\r")
        shell.await_text("healthy")
        await_modes(shell, mouse=True, alternate_screen=True, cursor=False)
    shell.close()
    wait_until(lambda: not raytop.processes("raytop --theme"), "the console to end with its window")


def test_without_a_terminal_it_points_to_batch(raytop):
    assert "use --batch" in raytop.run(status=2).stderr
