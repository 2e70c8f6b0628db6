#include "probes/sql/shape.h"

#include <string.h>

/* Lists nested deeper than this are written out in full. */
#define LIST_DEPTH_MAX 16
/* Room for a separator and closing brackets, and for two cut marks. */
#define RESERVE (LIST_DEPTH_MAX + 2 * sizeof(SQL_CUT_MARK))

/* What was written last. It decides the spacing, and whether "-" is a sign. */
enum last {
	LAST_OPENING, /* nothing yet, or "(" */
	LAST_DOT,     /* or a sigil or a cast: what follows is a name, whatever it spells */
	LAST_COMMA,
	LAST_OPERATOR, /* or a reserved word */
	LAST_NAME,
	LAST_LITERAL,
	LAST_OPERAND, /* any other end of a value */
};

/* A list after IN or VALUES, or a tuple in one. Equal neighbours in it are written once. */
struct list {
	size_t depth;
	size_t previous, current; /* where these elements start; equal for the first */
	bool is_row;
	char closing;
};

struct writer {
	const struct sql_dialect *dialect;
	struct sql_lexer *lexer;
	struct sql_token next;
	char *out;
	size_t length;
	bool stopped; /* nothing more is written */

	enum last last;
	enum keyword_role role; /* of the last token */
	bool after_sign;
	size_t length_before_sign;
	enum last last_before_sign;

	size_t depth;
	struct list *lists; /* LIST_DEPTH_MAX of them; apart, so as not to be zeroed */
	size_t list_count;
	bool after_rows; /* VALUES() is now a function */
	bool in_password_clause;
	bool cut_in_rows;

	enum sql_operation operation;
	enum {
		VERB_FIRST,
		VERB_AFTER_START,
		VERB_AFTER_WITH,
		VERB_AFTER_SET, /* the word STATEMENT is next */
		VERB_AFTER_SET_STATEMENT,
		VERB_KNOWN
	} verb;
	size_t verb_depth;
};

static inline struct sql_token take(struct writer *w)
{
	struct sql_token token = w->next;

	w->next = w->dialect->next_token(w->lexer);
	return token;
}

static bool is_symbol(struct sql_token token, uint8_t symbol)
{
	return token.kind == TOKEN_SYMBOL && token.start[0] == symbol;
}

/* Makes room for a token, after a space if one is due, and returns where its bytes go. */
static inline __attribute__((always_inline)) char *place(struct writer *w, size_t length, bool spaced,
							 enum last last)
{
	if (spaced && w->last > LAST_DOT)
		w->out[w->length++] = ' ';
	w->length += length;
	w->last = last;
	w->role = ROLE_NONE;
	w->after_sign = false;
	return w->out + w->length - length;
}

static struct list *current_list(struct writer *w)
{
	struct list *list = w->list_count ? &w->lists[w->list_count - 1] : NULL;

	return list && list->depth == w->depth ? list : NULL;
}

static bool starts_element(struct writer *w)
{
	return (w->last == LAST_OPENING || w->last == LAST_COMMA) && current_list(w);
}

static void drop_element(struct writer *w, struct list *list)
{
	w->length = list->current - strlen(", ");
	list->current = list->previous;
}

static void end_element(struct writer *w, struct list *list)
{
	size_t length = w->length - list->current;

	if (w->length > list->current && list->current - list->previous == length + strlen(", ") &&
	    memcmp(w->out + list->previous, w->out + list->current, length) == 0)
		drop_element(w, list);
}

static void write_literal(struct writer *w)
{
	if (w->after_sign) {
		w->length = w->length_before_sign;
		w->last = w->last_before_sign;
	}
	/* 'a' 'b' is one string. */
	if (w->last != LAST_LITERAL)
		*place(w, 1, true, LAST_LITERAL) = '?';
}

static void write_name(struct writer *w, const uint8_t *name, size_t length)
{
	/* Makes capitals small, and NUL a space. */
	static const uint8_t lower[256] = { [0] = ' ', ['A' ... 'Z'] = 0x20 };
	char *out = place(w, length, true, LAST_NAME);

	for (size_t i = 0; i < length; i++)
		out[i] = (char)(name[i] | lower[name[i]]);
}

/*
 * The operation is the first word, but for START TRANSACTION, and for the verbs after WITH's definitions and
 * after SET STATEMENT ... FOR.
 */
static __attribute__((noinline)) void find_verb(struct writer *w, const struct sql_keyword *keyword)
{
	enum keyword_role role = keyword ? keyword->role : ROLE_NONE;
	enum sql_operation operation = keyword ? keyword->operation : SQL_OP_OTHER;

	if (w->verb == VERB_FIRST && (role == ROLE_START || role == ROLE_WITH)) {
		w->verb = role == ROLE_START ? VERB_AFTER_START : VERB_AFTER_WITH;
		w->verb_depth = w->depth;
		w->operation = role == ROLE_WITH ? SQL_OP_SELECT : SQL_OP_OTHER;
	} else if (w->verb == VERB_AFTER_START) {
		w->operation = role == ROLE_TRANSACTION ? SQL_OP_BEGIN : SQL_OP_OTHER;
		w->verb = VERB_KNOWN;
	} else if (w->verb == VERB_FIRST && operation == SQL_OP_SET && sql_token_is(w->next, "STATEMENT")) {
		w->operation = operation;
		w->verb = VERB_AFTER_SET;
	} else if (w->verb == VERB_AFTER_SET) {
		/* In SET statement = 1 it is a variable. */
		w->verb = w->next.kind == TOKEN_SYMBOL ? VERB_KNOWN : VERB_AFTER_SET_STATEMENT;
	} else if (w->verb == VERB_AFTER_SET_STATEMENT) {
		if (role == ROLE_FOR && w->depth == 0)
			w->verb = VERB_FIRST;
	} else if (w->verb == VERB_FIRST ||
		   (operation && (keyword->flags & KEYWORD_RESERVED) && w->depth == w->verb_depth)) {
		w->operation = operation;
		w->verb = VERB_KNOWN;
	}
}

static bool stands_for_value(struct writer *w, const struct sql_keyword *keyword)
{
	if (keyword->role == ROLE_CONSTANT)
		return w->role != ROLE_KEEPS_CONSTANT;
	return keyword->role == ROLE_DEFAULT && starts_element(w) && !is_symbol(w->next, '(');
}

static bool bare_password_follows(struct writer *w, const struct sql_keyword *keyword)
{
	return w->dialect->bare_password_follows(keyword, w->next, &w->in_password_clause) &&
	       w->next.kind != TOKEN_LITERAL && w->next.kind != TOKEN_END;
}

static __attribute__((noinline)) void hide_handle(struct writer *w)
{
	if ((w->next.kind == TOKEN_WORD || w->next.kind == TOKEN_QUOTED_NAME) &&
	    w->dialect->handle_follows(w->out, w->length, w->next, *w->lexer))
		w->next.kind = TOKEN_LITERAL;
}

static void write_keyword(struct writer *w, const struct sql_keyword *keyword, size_t length)
{
	enum keyword_role role = keyword->role;
	enum last last = keyword->flags == KEYWORD_RESERVED ? LAST_OPERATOR : LAST_OPERAND;

	if (role == ROLE_VALUES && w->after_rows)
		role = ROLE_NONE;
	else if (role == ROLE_ROW && w->role == ROLE_VALUES)
		role = ROLE_VALUES;
	else if (role == ROLE_PASSWORD)
		w->stopped = bare_password_follows(w, keyword);
	else if (role == ROLE_ENDS_ROWS)
		w->after_rows = w->next.kind == TOKEN_WORD;
	else if ((role == ROLE_SUBQUERY || role == ROLE_WITH) && current_list(w))
		w->list_count--;

	if (keyword->flags == KEYWORD_FUNCTION && role != ROLE_VALUES)
		last = LAST_NAME;
	memcpy(place(w, length, true, last), keyword->name, length);
	w->role = role;
	if (role == ROLE_HANDLE)
		hide_handle(w);
}

static void write_word(struct writer *w, const uint8_t *word, size_t length,
		       const struct sql_keyword *keyword)
{
	if (keyword && keyword->flags == KEYWORD_FUNCTION && !is_symbol(w->next, '('))
		keyword = NULL;
	if (w->verb != VERB_KNOWN)
		find_verb(w, keyword);

	if (!keyword)
		write_name(w, word, length);
	else if (stands_for_value(w, keyword))
		write_literal(w);
	else
		write_keyword(w, keyword, length);
}

static const struct sql_keyword *find_keyword(struct writer *w, const uint8_t *word, size_t length)
{
	return w->last == LAST_DOT ? NULL : sql_keyword_find(w->dialect->keywords, word, length);
}

static void write_exact_name(struct writer *w, struct sql_token token)
{
	char *out = place(w, token.length, true, LAST_NAME);

	for (size_t i = 0; i < token.length; i++)
		out[i] = token.start[i] ?: ' ';
}

static bool has_upper_case(const uint8_t *name, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (name[i] >= 'A' && name[i] <= 'Z')
			return true;
	return false;
}

/* Quotes stay only where the name needs them. */
static void write_quoted_name(struct writer *w, struct sql_token token)
{
	const uint8_t *name = token.start + 1, *p = name;
	size_t length = token.length - 2;
	bool plain = length > 0 && !(name[0] >= '0' && name[0] <= '9');
	const struct sql_keyword *keyword;

	if (w->dialect->quoted_names_keep_case && has_upper_case(token.start, token.length)) {
		write_exact_name(w, token);
		return;
	}
	/* The closing quote ends this. */
	while (sql_is_word_byte(*p))
		p++;
	plain &= p == name + length;
	keyword = plain ? find_keyword(w, name, length) : NULL;

	if (!plain || (keyword && (keyword->flags & KEYWORD_RESERVED)))
		write_name(w, token.start, token.length);
	else
		write_word(w, name, length, keyword);
}

static void write_opening(struct writer *w, const char pair[static 2], bool spaced)
{
	bool is_row = w->role == ROLE_VALUES, is_list = is_row || w->role == ROLE_LIST || starts_element(w);

	*place(w, 1, spaced, LAST_OPENING) = pair[0];
	w->depth++;
	if (is_list && w->list_count < LIST_DEPTH_MAX)
		w->lists[w->list_count++] = (struct list){ w->depth, w->length, w->length, is_row, pair[1] };
}

/* The first row of VALUES stands for them all. */
static void skip_further_rows(struct writer *w)
{
	while (is_symbol(w->next, ',')) {
		size_t depth = 0;

		take(w);
		if (sql_token_is(w->next, "ROW"))
			take(w);
		if (w->next.kind != TOKEN_END && !is_symbol(w->next, '(')) {
			*place(w, 1, false, LAST_COMMA) = ',';
			return;
		}
		do {
			struct sql_token token = take(w);

			depth += is_symbol(token, '(') - is_symbol(token, ')');
		} while (depth > 0 && w->next.kind != TOKEN_END);
	}
	w->cut_in_rows = w->next.kind == TOKEN_END && w->depth == 0;
}

static void write_closing(struct writer *w, char closing)
{
	struct list *list = current_list(w);

	if (list) {
		end_element(w, list);
		w->list_count--;
	}
	*place(w, 1, false, LAST_OPERAND) = closing;
	w->depth -= w->depth > 0;
	if (list && list->is_row)
		skip_further_rows(w);
}

static void write_comma(struct writer *w)
{
	struct list *list = current_list(w);

	if (list)
		end_element(w, list);
	*place(w, 1, false, LAST_COMMA) = ',';
	if (list) {
		list->previous = list->current;
		list->current = w->length + strlen(" ");
	}
}

static void write_operator(struct writer *w, struct sql_token token)
{
	bool is_sign =
		token.length == 1 && (*token.start == '-' || *token.start == '+') && w->last < LAST_NAME;

	if (is_sign && !w->after_sign) {
		w->length_before_sign = w->length;
		w->last_before_sign = w->last;
	}
	memcpy(place(w, token.length, true, LAST_OPERATOR), token.start, token.length);
	w->after_sign = is_sign;
}

static void write_symbol(struct writer *w, struct sql_token token)
{
	switch (*token.start) {
	case '(':
		write_opening(w, "()", w->last != LAST_NAME);
		break;
	case ')':
		write_closing(w, ')');
		break;
	case ',':
		write_comma(w);
		break;
	case '.':
		*place(w, 1, false, LAST_DOT) = '.';
		break;
	case ';':
		if (w->next.kind != TOKEN_END && !is_symbol(w->next, ';'))
			*place(w, 1, false, LAST_OPERATOR) = ';';
		w->after_rows = w->in_password_clause = false;
		break;
	default:
		write_operator(w, token);
	}
}

static void write_special_symbol(struct writer *w, struct sql_token token)
{
	bool spaced = token.kind == TOKEN_SIGIL && w->last != LAST_LITERAL;

	if (token.kind != TOKEN_BRACKET)
		memcpy(place(w, token.length, spaced, LAST_DOT), token.start, token.length);
	else if (*token.start == '[')
		write_opening(w, "[]", w->last < LAST_NAME);
	else
		write_closing(w, ']');
}

/* Closes the list in which the text was cut, so that the shape does not depend on where in it that was. */
static void close_cut_list(struct writer *w)
{
	struct list *list = &w->lists[0];
	bool is_literal = w->length == list->current + 1 && w->last == LAST_LITERAL;

	if (is_literal)
		end_element(w, list);
	else if (list->current > list->previous)
		drop_element(w, list);
	else if (w->length == list->current)
		write_literal(w);
	else
		return;
	w->out[w->length++] = list->closing;
	w->cut_in_rows = list->is_row && list->depth == 1;
}

static bool has_room(const struct writer *w, struct sql_token token)
{
	return w->length + (token.kind == TOKEN_LITERAL ? 1 : token.length) + RESERVE <= SQL_SHAPE_SIZE;
}

size_t sql_write_shape(struct sql_lexer *lexer, char out[static SQL_SHAPE_SIZE],
		       enum sql_operation *operation)
{
	struct list lists[LIST_DEPTH_MAX];
	struct writer w = {
		.dialect = lexer->dialect,
		.lexer = lexer,
		.next = sql_lexer_next(lexer),
		.out = out,
		.lists = lists,
	};

	while (w.next.kind != TOKEN_END) {
		struct sql_token token = take(&w);

		/* The scan goes on, since the rest may yet prove this reading wrong. */
		w.stopped |= !has_room(&w, token);
		if (w.stopped)
			continue;

		if (token.kind == TOKEN_WORD)
			write_word(&w, token.start, token.length,
				   find_keyword(&w, token.start, token.length));
		else if (token.kind == TOKEN_SYMBOL)
			write_symbol(&w, token);
		else if (token.kind == TOKEN_LITERAL)
			write_literal(&w);
		else if (token.kind == TOKEN_QUOTED_NAME)
			write_quoted_name(&w, token);
		else
			write_special_symbol(&w, token);
	}

	if (lexer->truncated && w.list_count)
		close_cut_list(&w);
	/* An INSERT that was cut among its rows shares the digest of one that was short enough. */
	if (w.stopped || (lexer->truncated && !w.cut_in_rows)) {
		const char *mark = &SQL_CUT_MARK[w.length == 0];

		w.length = stpcpy(out + w.length, mark) - out;
	}
	*operation = w.operation;
	return w.length;
}
