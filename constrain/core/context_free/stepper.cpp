#include "context_free/stepper.hpp"

#include <utility>

namespace constrain::context_free {
namespace {

// Of many readings, so many of the cheapest are not united, and all past the most are dropped.
constexpr uint32_t kKeptApart = 16, kMostReadings = 256;

}  // namespace

size_t Stepper::bytes() const {
  return sizeof(Stepper) + lexer.bytes() + parser.bytes() + endings.bytes() + first_runs_.bytes() +
         later_runs_.bytes();
}

Readings Stepper::start() {
  Readings readings;
  readings.needs_quote = language.quoting;
  if (const int32_t row = parser.start(); row != kNothing)
    readings.plain.push_back({row, kBetween});
  return readings;
}

template <typename Visit, typename Begin>
void Stepper::step(Reading reading, int32_t character_class, Visit visit, Begin begin) {
  const int32_t next = lexer.next(reading.state, character_class);
  if (next != kNothing) visit(Reading{reading.row, next});
  if (!lexer[reading.state].followers.meets(language.class_outlooks[character_class])) return;
  const int32_t row =
      lexer.may_end_before(reading.state, character_class) ? ended(reading) : kNothing;
  if (row == kNothing) return;
  for (const int32_t start : parser.opening(row).starts) {
    const int32_t second = lexer.next(start, character_class);
    if (second != kNothing) visit(Reading{row, second});
  }
  begin(row);
}

std::optional<DocumentReading> Stepper::begin_document(int32_t row, int32_t terminal,
                                                       char32_t character) {
  const Terminal& begun = language.terminals[terminal];
  if (character >= 0x80 || !begun.first.has(Outlook::bit_of(character))) return std::nullopt;
  StatePointer state = document(terminal).after(*begun.document->start(),
                                                std::string(1, static_cast<char>(character)));
  const int32_t next = state ? parser.after_terminal(row, terminal) : kNothing;
  if (next == kNothing) return std::nullopt;
  return DocumentReading{next, terminal, std::move(state)};
}

void Stepper::step_byte(Readings& readings, char byte) {
  std::vector<DocumentReading>& documents = readings.documents;
  for (DocumentReading& reading : documents)
    reading.state = document(reading.terminal).after(*reading.state, {&byte, 1});
  const auto is_dead = [](const DocumentReading& reading) { return !reading.state; };
  documents.erase(std::remove_if(documents.begin(), documents.end(), is_dead), documents.end());

  if (std::exchange(readings.needs_quote, false)) {
    if (byte != '"') readings = {};
    return;
  }
  const Decoder::Result result = readings.decoder.feed(byte, language.quoting);
  if (result == Decoder::Result::kPending) return;
  if (result == Decoder::Result::kDead || result == Decoder::Result::kClosed) {
    readings = {};
    return;
  }
  const char32_t character = readings.decoder.character();
  SmallVector<Reading, 2> next, begun;
  for (const Reading reading : readings.plain) {
    step(
        reading, language.class_of(character), [&](Reading one) { add_new(next, one); },
        [&](int32_t row) { add_new(begun, {row, kBetween}); });
  }
  readings.plain = next;
  for (const Reading reading : begun) {
    for (const int32_t terminal : parser.opening(reading.row).documents) {
      auto one = begin_document(reading.row, terminal, character);
      if (one && documents.size() < static_cast<size_t>(parser.most_threads))
        documents.push_back(std::move(*one));
    }
  }
  add_completed(readings);
}

void Stepper::read_document(Readings& readings, std::string_view& bytes) {
  DocumentReading& only = readings.documents[0];
  const std::string_view before = bytes;
  only.state = document(only.terminal).read(*only.state, bytes, true);
  bool is_alive = only.state != nullptr;
  for (const char byte : before.substr(0, before.size() - bytes.size()))
    is_alive = is_alive && readings.decoder.feed(byte) != Decoder::Result::kDead;
  if (!is_alive) readings = {};
  if (!readings.decoder.pending()) add_completed(readings);
}

void Stepper::add_completed(Readings& readings) {
  for (const DocumentReading& reading : readings.documents) {
    if (document(reading.terminal).is_complete(*reading.state))
      add_new(readings.plain, {reading.row, kBetween});
  }
}

void Stepper::thin_out(Readings& readings) {
  // What is kept must not depend on the work that is left, or the promised ending could be lost.
  // The mask before this step has done much the same work, and stopped the output if it could not.
  const int64_t steps_before = std::exchange(lexer.steps_left, kUnbounded);
  std::vector<std::pair<int64_t, uint32_t>> by_cost;
  for (uint32_t index = 0; index < readings.plain.size(); ++index) {
    const int64_t tokens = endings.least_tokens(readings.plain[index]);
    if (tokens != kUnbounded) by_cost.emplace_back(tokens, index);
  }
  lexer.steps_left = steps_before - (kUnbounded - lexer.steps_left);
  std::sort(by_cost.begin(), by_cost.end());
  // Rows cannot be united where greedy terminals read on for one another.
  std::vector<std::pair<int32_t, std::vector<int32_t>>> rows_by_state;
  for (const auto& [tokens, index] : by_cost) {
    const Reading reading = readings.plain[index];
    const auto is_alike = [&](const auto& entry) { return entry.first == reading.state; };
    const bool is_apart = rows_by_state.size() < kKeptApart || language.has_greedy;
    auto entry =
        is_apart ? rows_by_state.end()
                 : std::find_if(rows_by_state.begin() + kKeptApart, rows_by_state.end(), is_alike);
    if (entry == rows_by_state.end()) entry = rows_by_state.insert(entry, {reading.state, {}});
    entry->second.push_back(reading.row);
  }
  readings.plain.clear();
  readings.judged = kKeptApart;
  for (const auto& [state, rows] : rows_by_state) {
    const int32_t row = rows.size() == 1 ? rows[0] : parser.united(rows);
    const bool has_room = readings.plain.size() < kMostReadings;
    readings.has_dropped |= row == kNothing || !has_room;
    if (has_room) add_new(readings.plain, {row == kNothing ? rows[0] : row, state});
  }
}

Readings Stepper::after(Readings readings, std::string_view bytes) {
  readings.judged = UINT32_MAX;
  while (!bytes.empty() && !readings.empty()) {
    if (readings.plain.empty() && readings.documents.size() == 1) {
      read_document(readings, bytes);
      continue;
    }
    step_byte(readings, bytes.front()), bytes.remove_prefix(1);
    if (readings.plain.size() > 4 * kMostReadings) thin_out(readings), readings.judged = UINT32_MAX;
  }
  if (readings.decoder.pending()) {
    // A plain reading is alive only if the character can become one that it takes.
    const std::vector<Completion> completions = completions_of(language, readings.decoder);
    readings.plain.retain([&](Reading reading) {
      bool is_alive = false;
      for (const Completion& one : completions) {
        step(reading, one.character_class, [&](Reading) { is_alive = true; }, [](int32_t) {});
      }
      return is_alive;
    });
  } else if (readings.plain.size() > kManyReadings) {
    thin_out(readings);
  }
  return readings;
}

Readings Stepper::after_token(const Readings& readings, Token token, bool first) {
  Readings next;
  if (const auto& text = language.index.text(token, first)) next = after(readings, *text);
  if (readings.decoder.pending() || readings.needs_quote) return next;
  if (const std::string* name = language.markers.name(token)) {
    next = after({readings.plain, {}, {}}, *name);
    for (DocumentReading reading : readings.documents) {
      reading.state =
          document(reading.terminal).after_tokens(*reading.state, &token, &token + 1, false);
      if (reading.state) next.documents.push_back(std::move(reading));
    }
    add_completed(next);
  }
  if (!language.has_tokens) return next;
  const auto has_token = [&](int32_t terminal) {
    return has_bit(language.terminals[terminal].tokens->data(), token);
  };
  for (const int32_t row : rows_after_token(readings, has_token))
    add_new(next.plain, {row, kBetween}), next.judged = UINT32_MAX;
  return next;
}

std::vector<int32_t> Stepper::rows_after_token(const Readings& readings,
                                               const std::function<bool(int32_t)>& matches) {
  std::vector<int32_t> rows;
  for (const Reading reading : readings.plain) {
    const int32_t row = ended(reading);
    if (row == kNothing) continue;
    for (const int32_t terminal : parser.opening(row).tokens) {
      const int32_t target = matches(terminal) ? parser.after_terminal(row, terminal) : kNothing;
      if (target != kNothing) rows.push_back(target);
    }
  }
  return rows;
}

std::vector<int32_t> Stepper::expected_tokens(const Readings& readings) {
  std::vector<int32_t> terminals;
  if (!language.has_tokens) return terminals;
  rows_after_token(readings,
                   [&](int32_t terminal) { return terminals.push_back(terminal), false; });
  sort_unique(terminals);
  return terminals;
}

bool Stepper::is_complete(const Readings& readings) {
  return !readings.decoder.pending() && !readings.needs_quote &&
         std::any_of(readings.plain.begin(), readings.plain.end(), [&](Reading reading) {
           const int32_t row = ended(reading);
           return row != kNothing && parser.is_complete(row);
         });
}

bool Stepper::takes_eos(const Readings& readings, Token token) {
  const std::string* name = language.final_markers.name(token);
  return is_complete(readings) || (name && !readings.decoder.pending() &&
                                   is_complete(after({readings.plain, {}, {}}, *name)));
}

Outlook Stepper::outlook(const Readings& readings) {
  Outlook next;
  for (const Reading reading : readings.plain) {
    next.unite(lexer.expanded(reading.state).takes);
    if (const int32_t row = ended(reading); row != kNothing) next.unite(parser.opening(row).first);
  }
  return next;
}

ByteSet Stepper::continuations(const Readings& readings) {
  ByteSet bytes;
  if (readings.plain.empty()) return bytes;
  const CharacterRange all = readings.decoder.candidates()[0];
  // The next byte has the six bits above those of the bytes after it.
  const size_t shift = 6 * (utf8_length(all.first) - readings.decoder.pending_utf8().size() - 1);
  language.classes->alphabet.any_in(all, [&](int32_t member, CharacterRange part) {
    bool is_taken = false;
    for (const Reading reading : readings.plain)
      step(reading, member, [&](Reading) { is_taken = true; }, [](int32_t) {});
    for (char32_t bits = part.first >> shift; is_taken && bits <= part.last >> shift; ++bits)
      bytes.add(0x80 | (bits & 0x3F));
    return false;
  });
  return bytes;
}

ByteSet Stepper::candidates(const Readings& readings) {
  if (readings.needs_quote) return ByteSet::of("\"");
  if (readings.decoder.escaping()) return ByteSet::all();
  ByteSet bytes;
  if (readings.decoder.pending()) {
    bytes = continuations(readings);
  } else {
    const Outlook next = outlook(readings);
    if (language.quoting) bytes.add('\\');
    for (int byte = 0; byte < 256; ++byte) {
      if (next.has(byte < 0x80 ? Outlook::bit_of(byte) : Outlook::kUnfinished)) bytes.add(byte);
    }
  }
  for (const DocumentReading& reading : readings.documents)
    bytes |= document(reading.terminal).candidates(*reading.state);
  return bytes;
}

Cost Stepper::cost(const DocumentReading& reading, Budget budget) {
  const Cost rest{endings.least_tokens({reading.row, kBetween})};
  if (rest.tokens == kUnbounded) return rest;
  Cost found = rest + document(reading.terminal).cost(*reading.state, without(budget, rest.tokens));
  if (budget.tokens <= rest.tokens && found.tokens == rest.tokens + 1 &&
      tokens_across_end(reading) < found.tokens)
    --found.tokens;
  return found;
}

int64_t Stepper::tokens_across_end(const DocumentReading& reading) {
  const Machine& machine = document(reading.terminal);
  const Prospects prospects = machine.prospects(*reading.state);
  if (!prospects.needed.has('}') || !prospects.candidates.has('}')) return kUnbounded;
  const auto tokens = machine.ending(*reading.state, false);
  MarkedText text = text_of(language.index, tokens.value_or(std::vector<Token>()));
  if (text.text.empty() || text.text.find_first_not_of(kClosingBrackets) != std::string::npos)
    return kUnbounded;
  endings.write({reading.row, kBetween}, text);
  return Splitter(language.index).count(text.text);
}

Cost Stepper::cost_after(Reading reading, int32_t character_class, int32_t tokens, Budget budget) {
  Cost least{kUnbounded};
  const auto visit = [&](Reading next) {
    keep_cheaper(least, Cost{tokens} + endings.cost(next, without(budget, tokens)), budget);
  };
  step(reading, character_class, visit, [](int32_t) {});
  return least;
}

Cost Stepper::cost(const Readings& readings, Budget budget) {
  if (readings.needs_quote)
    return Cost{1} + cost(Readings{readings.plain, {}, {}}, without(budget, 1));
  Cost least{kUnbounded};
  const auto is_enough = [&](Cost one) { return keep_cheaper(least, one, budget); };
  std::vector<Completion> completions;
  if (readings.decoder.pending()) completions = completions_of(language, readings.decoder);
  for (uint32_t index = 0; index < std::min(readings.plain.size(), readings.judged); ++index) {
    const Reading reading = readings.plain[index];
    if (!readings.decoder.pending() && is_enough(endings.cost(reading, budget))) return least;
    for (const Completion& one : completions) {
      if (is_enough(cost_after(reading, one.character_class, one.tokens, budget))) return least;
    }
  }
  for (const DocumentReading& reading : readings.documents) {
    if (is_enough(cost(reading, budget))) break;
  }
  return least;
}

bool Stepper::fits(const Readings& readings, Budget budget) {
  for (const DocumentReading& reading : readings.documents) {
    const int64_t rest = endings.least_tokens({reading.row, kBetween});
    if (rest == kUnbounded || rest > budget.tokens) continue;
    if (document(reading.terminal).fits(*reading.state, without(budget, rest))) return true;
    if (budget.tokens == rest && budget.covers(cost(reading, budget))) return true;
  }
  const Cost found = cost(
      {readings.plain, {}, readings.decoder, readings.judged, false, readings.needs_quote}, budget);
  return found.tokens < kUnbounded && budget.covers(found);
}

std::optional<std::vector<Token>> Stepper::ending(const Readings& readings, bool first) {
  // What comes first, and the reading after it.
  int64_t least = kUnbounded;
  MarkedText text;
  std::optional<Reading> rest;
  const auto offer = [&](const MarkedText& lead, int64_t tokens, Reading reading) {
    tokens = plus(tokens, endings.least_tokens(reading));
    if (tokens < least) least = tokens, text = lead, rest = reading;
  };
  std::vector<Completion> completions;
  if (readings.decoder.pending()) completions = completions_of(language, readings.decoder);
  for (const Reading reading : readings.plain) {
    if (!readings.decoder.pending()) offer({}, 0, reading);
    for (const Completion& one : completions) {
      step(
          reading, one.character_class,
          [&](Reading next) { offer({one.bytes, {}}, one.tokens, next); }, [](int32_t) {});
    }
  }
  for (const DocumentReading& reading : readings.documents) {
    if (const auto tokens = document(reading.terminal).ending(*reading.state, false)) {
      offer(text_of(language.index, *tokens), tokens->size(), {reading.row, kBetween});
    }
  }
  if (!rest) return std::nullopt;
  if (readings.needs_quote) text.text = '"';
  endings.write(*rest, text);
  Splitter splitter(language.index);
  if (splitter.count(text.text, {}, first) == kUnbounded) return std::nullopt;
  return splitter.tokens(text.markers);
}

}  // namespace constrain::context_free
