// The transition function, with all the tables that it builds as it goes.
#pragma once

#include "context_free/endings.hpp"
#include "context_free/runs.hpp"

namespace constrain::context_free {

constexpr std::string_view kClosingBrackets = "]}";

// A grammar that is not wildly ambiguous has no more, whatever else makes its masks slow.
constexpr uint32_t kUsualReadings = 8;
// An ambiguous grammar can double its readings with each character. Past this, rows are united.
constexpr uint32_t kManyReadings = 32;

inline void add_new(SmallVector<Reading, 2>& readings, Reading reading) {
  if (std::find(readings.begin(), readings.end(), reading) == readings.end())
    readings.push_back(reading);
}

// A reading within an embedded document.
struct DocumentReading {
  int32_t row;  // After the document.
  int32_t terminal;
  StatePointer state;
};

// All the ways to read a text.
struct Readings {
  SmallVector<Reading, 2> plain;
  std::vector<DocumentReading> documents;
  Decoder decoder;  // The plain readings have not seen the character that it holds.
  // Only this many of the plain ones count towards a cost. The others were merged after the
  // mask judged them apart, and counting them could make `accept` disagree with the mask.
  uint32_t judged = UINT32_MAX;
  bool has_dropped = false;  // There were once too many to keep.
  bool needs_quote = false;  // The one that opens a quoted text.

  bool empty() const { return plain.empty() && documents.empty(); }
};

class Stepper {
 public:
  Stepper(const Language& language, const CharacterTries& tries, int64_t most_threads)
      : language(language),
        lexer(language),
        parser(language, lexer, most_threads),
        endings(language, lexer, parser),
        tries(tries),
        first_runs_(language, lexer, tries.of(true)),
        later_runs_(language, lexer, tries.of(false)) {}
  Stepper(const Stepper&) = delete;

  const uint64_t identity = new_identity();
  const Language& language;
  Lexer lexer;
  Parser parser;
  Endings endings;
  const CharacterTries& tries;

  size_t bytes() const;
  Runs& runs(bool first) {
    return first && language.index.first_differs() ? first_runs_ : later_runs_;
  }
  const Machine& document(int32_t terminal) const {
    return language.terminals[terminal].document->machine();
  }

  Readings start();
  // Unlike the next two, it keeps every reading.
  void step_byte(Readings& readings, char byte);
  // The result is empty if the language does not go on so.
  Readings after(Readings readings, std::string_view bytes);
  Readings after_token(const Readings& readings, Token token, bool first);
  // The row after the terminals that end here, or `kNothing`.
  int32_t ended(Reading reading) {
    const int32_t matched = lexer[reading.state].matched;
    return matched == kNothing ? kNothing : parser.after(reading.row, matched);
  }
  // The reading of a document that begins with this character, if it may.
  std::optional<DocumentReading> begin_document(int32_t row, int32_t terminal, char32_t character);
  bool takes_eos(const Readings& readings, Token token);
  bool is_complete(const Readings& readings);
  // The terminals of whole tokens that may come next.
  std::vector<int32_t> expected_tokens(const Readings& readings);
  // The rows after each of those that `matches`.
  std::vector<int32_t> rows_after_token(const Readings& readings,
                                        const std::function<bool(int32_t)>& matches);
  // What the plain readings may take next.
  Outlook outlook(const Readings& readings);
  ByteSet candidates(const Readings& readings);

  // See `Machine::cost`.
  Cost cost(const Readings& readings, Budget budget);
  Cost cost(const DocumentReading& reading, Budget budget);
  // After a character of the class, which takes `tokens` to finish.
  Cost cost_after(Reading reading, int32_t character_class, int32_t tokens, Budget budget);
  // The same as comparing the cost, but it need not count a document's.
  bool fits(const Readings& readings, Budget budget);
  std::optional<std::vector<Token>> ending(const Readings& readings, bool first);

 private:
  // Calls `visit` with each plain reading after the character, and `begin` with each row from which
  // a terminal begins.
  template <typename Visit, typename Begin>
  void step(Reading reading, int32_t character_class, Visit visit, Begin begin);
  // The bytes with which the plain readings may go on within a character.
  ByteSet continuations(const Readings& readings);
  // The cost where a document has only brackets left, since one token may close it and go on.
  int64_t tokens_across_end(const DocumentReading& reading);
  // Where nothing else is under way, a document reads on by itself until it may end.
  void read_document(Readings& readings, std::string_view& bytes);
  void add_completed(Readings& readings);
  void thin_out(Readings& readings);

  Runs first_runs_, later_runs_;
};

inline Budget without(Budget budget, int64_t tokens) {
  return {budget.is_limited() ? budget.tokens - tokens : kUnbounded};
}

}  // namespace constrain::context_free
