#include "exporters/journal.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#define JOURNAL_SOCKET "/run/systemd/journal/socket"
#define FIELDS_MAX 96
#define EXIT_WAIT_SECONDS 2

struct journal {
	pthread_t thread;
	bool joinable;

	pthread_mutex_t lock; /* for the rest */
	bool sending;
	struct buffer queue; /* an empty field ends each entry */
	size_t waiting;
	uint64_t sent, dropped;
};

struct journal *journal_new(void)
{
	struct journal *journal = calloc(1, sizeof(*journal));

	if (journal)
		pthread_mutex_init(&journal->lock, NULL);
	return journal;
}

void journal_free(struct journal *journal)
{
	const struct timespec deadline = { .tv_sec = time(NULL) + EXIT_WAIT_SECONDS };

	/* A thread that is stuck keeps what it uses, until the process ends. */
	if (!journal || (journal->joinable && pthread_timedjoin_np(journal->thread, NULL, &deadline) != 0))
		return;
	buffer_free(&journal->queue);
	free(journal);
}

bool journal_is_there(void)
{
	return access(JOURNAL_SOCKET, F_OK) == 0;
}

/* Returns the start of the next entry. */
static char *send_entry(struct journal *journal, char *text)
{
	struct iovec fields[FIELDS_MAX];
	int count = 0;
	bool sent;

	for (; *text; text += strlen(text) + 1)
		if (count < FIELDS_MAX)
			fields[count++] = (struct iovec){ text, strlen(text) };
	/* With no journal at all, libsystemd reports success. */
	sent = journal_is_there() && sd_journal_sendv(fields, count) >= 0;
	pthread_mutex_lock(&journal->lock);
	journal->waiting--;
	++*(sent ? &journal->sent : &journal->dropped);
	pthread_mutex_unlock(&journal->lock);
	return text + 1;
}

static void *send_queue(void *user)
{
	struct journal *journal = user;

	for (;;) {
		_cleanup_buffer_ struct buffer taken = { 0 };

		pthread_mutex_lock(&journal->lock);
		taken = journal->queue;
		journal->queue = (struct buffer){ 0 };
		journal->sending = taken.size;
		pthread_mutex_unlock(&journal->lock);
		if (!taken.size)
			return NULL;
		for (char *text = taken.data; text < taken.data + taken.size;)
			text = send_entry(journal, text);
	}
}

static bool start_sending(struct journal *journal)
{
	if (journal->sending)
		return true;
	if (journal->joinable)
		pthread_join(journal->thread, NULL);
	journal->joinable = pthread_create(&journal->thread, NULL, send_queue, journal) == 0;
	journal->sending = journal->joinable;
	return journal->sending;
}

void journal_send(struct journal *journal, const struct buffer *fields)
{
	pthread_mutex_lock(&journal->lock);
	if (!fields->failed && journal->waiting < JOURNAL_WAITING_MAX && start_sending(journal) &&
	    buffer_grow(&journal->queue, fields->size + 1)) {
		buffer_append(&journal->queue, fields->data, fields->size);
		buffer_putc(&journal->queue, '\0');
		journal->waiting++;
	} else {
		journal->dropped++;
	}
	pthread_mutex_unlock(&journal->lock);
}

void journal_counts(struct journal *journal, uint64_t *sent, uint64_t *dropped)
{
	pthread_mutex_lock(&journal->lock);
	*sent = journal->sent;
	*dropped = journal->dropped;
	pthread_mutex_unlock(&journal->lock);
}
