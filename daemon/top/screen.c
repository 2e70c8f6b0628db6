#include "daemon/top/screen.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "daemon/commands.h"
#include "daemon/loop.h"
#include "daemon/top/frame.h"
#include "daemon/top/keys.h"

/* The first rates are due no later than this. */
#define FIRST_INTERVAL_NS NS_PER_S

/* A reading on a thread of its own, so that the keys work while the daemon is stuck. */
struct errand {
	pthread_t thread;
	int done_fd;
	struct reading *reading;
	char socket[];
};

struct screen {
	struct model *model;
	sd_event *loop;
	sd_event_source *timer;
	struct errand *errand;
	uint64_t interval_ns;
	uint64_t asked_ns;   /* since when an answer is owed, or 0 */
	struct buffer cause; /* of the failure that ended it */
};

static int fail(struct screen *screen, const char *cause)
{
	buffer_puts(&screen->cause, cause);
	return sd_event_exit(screen->loop, EXIT_FAILURE);
}

static int draw(struct screen *screen)
{
	struct canvas canvas = canvas_of_terminal();

	screen->model->silent_seconds = screen->asked_ns ? (monotonic_ns() - screen->asked_ns) / NS_PER_S : 0;
	frame_draw(screen->model, &canvas);
	canvas_show();
	return 0;
}

static bool make_panes(struct screen *screen)
{
	int r = model_make_panes(screen->model);

	if (r < 0) {
		buffer_puts(&screen->cause, "cannot make the tables: ");
		fail(screen, strerror(-r));
	}
	return r == 0;
}

static int rebuild(struct screen *screen)
{
	return make_panes(screen) ? draw(screen) : 0;
}

/* ---- Readings ---- */

static void *run_errand(void *user)
{
	struct errand *errand = user;

	reading_take(errand->reading, errand->socket);
	eventfd_write(errand->done_fd, 1);
	return NULL;
}

static int start_errand(struct errand *errand)
{
	sigset_t all, before;
	int r;

	errand->reading = calloc(1, sizeof(*errand->reading));
	if (!errand->reading)
		return -ENOMEM;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	r = -pthread_create(&errand->thread, NULL, run_errand, errand);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r < 0)
		reading_free(TAKE_PTR(errand->reading));
	return r;
}

/* One that is under way is left to its thread, which ends with the process. */
static void errand_free(struct errand *errand)
{
	if (errand && errand->reading && pthread_tryjoin_np(errand->thread, NULL) != 0)
		return;
	if (errand) {
		reading_free(errand->reading);
		closep(&errand->done_fd);
	}
	free(errand);
}

static int on_timer(sd_event_source *timer, uint64_t usec _unused_, void *user)
{
	struct screen *screen = user;

	if (screen->errand->reading)
		draw(screen);
	else if (start_errand(screen->errand) < 0)
		return fail(screen, "cannot start a thread to ask the daemon; try `sonde top | cat`");
	screen->asked_ns = screen->asked_ns ?: monotonic_ns();
	return loop_repeat(timer, MIN(screen->interval_ns, NS_PER_S));
}

DEFINE_CLEANUP(struct reading *, reading_free)

static int on_reading(sd_event_source *source _unused_, int fd, uint32_t events _unused_, void *user)
{
	_cleanup_(reading_freep) struct reading *reading = NULL;
	struct screen *screen = user;

	eventfd_read(fd, &(eventfd_t){ 0 });
	pthread_join(screen->errand->thread, NULL);
	reading = TAKE_PTR(screen->errand->reading);
	/* It is slow, or has hung up. If it has stopped, the next try finds that out. */
	if (reading->result == -EAGAIN || reading->result == -ECONNRESET || reading->result == -EPIPE)
		return draw(screen);
	if (reading->result < 0)
		return fail(screen, buffer_string(&reading->cause));
	screen->asked_ns = 0;
	loop_repeat(screen->timer, screen->interval_ns);
	if (screen->model->paused)
		return draw(screen);
	model_add_reading(screen->model, TAKE_PTR(reading));
	return rebuild(screen);
}

/* ---- The terminal ---- */

static int on_keys(sd_event_source *source _unused_, int fd _unused_, uint32_t events, void *user)
{
	struct screen *screen = user;
	int r;

	if (events & (EPOLLHUP | EPOLLERR))
		return sd_event_exit(screen->loop, EXIT_SUCCESS);
	while ((r = keys_take(screen->model)) > 0)
		if (!make_panes(screen))
			return 0;
	return r < 0 ? sd_event_exit(screen->loop, EXIT_SUCCESS) : draw(screen);
}

static int on_signal(sd_event_source *source _unused_, const struct signalfd_siginfo *signal, void *user)
{
	struct screen *screen = user;

	if (signal->ssi_signo != SIGWINCH)
		return sd_event_exit(screen->loop, EXIT_SUCCESS);
	canvas_resize_terminal();
	return draw(screen);
}

static int take_signals(struct screen *screen)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH };
	sigset_t signals;
	int r = 0;

	sigemptyset(&signals);
	for (size_t i = 0; r >= 0 && i < ELEMENTSOF(numbers); i++) {
		sigaddset(&signals, numbers[i]);
		sigprocmask(SIG_BLOCK, &signals, NULL);
		r = sd_event_add_signal(screen->loop, NULL, numbers[i], on_signal, screen);
	}
	return r;
}

static int set_up(struct screen *screen, const char *socket)
{
	struct errand *errand = screen->errand = calloc(1, sizeof(*errand) + strlen(socket) + 1);
	int r;

	if (!errand)
		return -ENOMEM;
	memcpy(errand->socket, socket, strlen(socket));
	errand->done_fd = eventfd(0, EFD_CLOEXEC);
	r = errand->done_fd < 0 ? -errno : sd_event_new(&screen->loop);
	if (r >= 0)
		r = take_signals(screen);
	if (r >= 0)
		r = sd_event_add_io(screen->loop, NULL, STDIN_FILENO, EPOLLIN, on_keys, screen);
	if (r >= 0)
		r = sd_event_add_io(screen->loop, NULL, errand->done_fd, EPOLLIN, on_reading, screen);
	if (r >= 0)
		r = loop_add_timer(screen->loop, &screen->timer, MIN(screen->interval_ns, FIRST_INTERVAL_NS),
				   on_timer, screen);
	return r;
}

static void screen_clear(struct screen *screen)
{
	sd_event_source_disable_unref(screen->timer);
	sd_event_unref(screen->loop);
	errand_free(screen->errand);
	buffer_free(&screen->cause);
}

int screen_run(struct model *model, const char *socket, uint64_t interval_ns)
{
	_cleanup_(screen_clear) struct screen screen = { .model = model, .interval_ns = interval_ns };
	int r = set_up(&screen, socket);

	if (r < 0) {
		log_errno(r, "cannot set the event loop up");
		return EXIT_FAILURE;
	}
	if (canvas_open_terminal() < 0)
		return EXIT_FAILURE;
	rebuild(&screen);
	r = sd_event_loop(screen.loop);
	canvas_close_terminal();
	if (r < 0)
		log_errno(r, "the event loop failed");
	else if (screen.cause.size)
		log_error("%s", buffer_string(&screen.cause));
	return r == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
