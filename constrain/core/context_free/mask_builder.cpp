#include "context_free/mask_builder.hpp"

namespace constrain::context_free {
namespace {

// In the steps that a mask counts: one step of a document, and asking the parser about one thread.
constexpr int64_t kDocumentSteps = 16, kThreadSteps = 8;

}  // namespace

MaskFacts MaskBuilder::build(const Readings& readings) {
  const TokenIndex& index = stepper_.language.index;
  stepper_.parser.has_overflowed = false;
  // A document may take back bits that it has set, so the first one writes before all else.
  for (const DocumentReading& reading : readings.documents) take_document(reading);
  for (const Token token : index.eos()) writer_.forbid(token);
  if (readings.decoder.escaping()) {
    const CharacterNode& root = trie_[CharacterTrie::kRoot];
    for (uint32_t kind = root.first_child; kind < root.children_end; ++kind)
      finish_escape(readings, kind);
  } else if (readings.decoder.pending()) {
    const ByteSet candidates = stepper_.candidates(readings);
    for (const auto& [byte, token] : trie_.continuing()) {
      if (candidates.has(byte)) take_singly(readings, token);
    }
  } else {
    for (const DocumentReading& reading : readings.documents)
      descend_document(reading, CharacterTrie::kRoot, true);
    for (const Reading reading : readings.plain) {
      take_below(reading, CharacterTrie::kRoot);
      if (stepper_.language.has_tokens) take_whole_tokens(reading);
    }
    take_markers(readings);
    for (const Token token : trie_.empty_tokens()) take_singly(readings, token);
  }
  if (stepper_.language.quoting) retake_escapes(readings);
  for (const Token token : index.eos()) {
    if (stepper_.takes_eos(readings, token)) writer_.allow(token);
  }
  writer_.finish();
  facts_.is_empty = writer_.is_empty();
  facts_.ran_out |= !may_work(0);
  facts_.gave_up |= stepper_.endings.gave_up || readings.has_dropped;
  facts_.is_overwhelmed |=
      !may_work(0) && (readings.plain.size() > kUsualReadings || stepper_.parser.has_overflowed);
  return facts_;
}

bool MaskBuilder::fits(Cost cost) { return cost.tokens < kUnbounded && facts_.note(cost, budget_); }

bool MaskBuilder::fits(int32_t row, const Run::Group& group) {
  const Reading reading{row, group.state};
  if (group.unfinished == kNothing) return fits(stepper_.endings.cost(reading, budget_));
  const List pairs = runs_.unfinished(group.unfinished);
  for (size_t index = 0; index < pairs.size(); index += 2) {
    if (fits(stepper_.cost_after(reading, pairs[index], pairs[index + 1], budget_))) return true;
  }
  return false;
}

bool MaskBuilder::take_groups(int32_t row, const std::vector<Run::Group>& groups,
                              const Run& owner) {
  SmallVector<const Run::Group*, 32> fitting;
  bool all_fit = true;
  for (const Run::Group& group : groups) {
    if (may_work(0) && fits(row, group)) {
      fitting.push_back(&group);
    } else {
      all_fit &= group.unfinished != kNothing;
    }
  }
  if (owner.all && fitting.size() == groups.size()) return writer_.add({owner.all, {}}), true;
  for (const Run::Group* group : fitting) {
    if (group->dense) writer_.add({group->dense, {}});
  }
  for (const Run::Group* group : fitting) {
    for (uint32_t place = group->begin; place < group->end; ++place)
      writer_.allow(owner.tokens[place]);
  }
  return all_fit;
}

template <typename Find>
void MaskBuilder::take_run(int32_t row, Find find) {
  if (!may_work(0)) return;
  const Run* run = &find(false);
  bool all_fit = true;
  if (run->base) {
    SmallVector<Token, 64> absent;
    for (const Token token : run->left_out) {
      if (!writer_.has(token)) absent.push_back(token);
    }
    all_fit = take_groups(row, run->inherited, *run->base);
    for (const Token token : absent) writer_.forbid(token);
  }
  all_fit &= take_groups(row, run->groups, *run);
  if (!may_work(0)) return;
  may_work(run->steps);
  if (!all_fit && run->lacks_exits) may_work((run = &find(true))->steps);
  for (const Run::Exit exit : run->exits) {
    if (!may_work(kThreadSteps * stepper_.parser.threads(row))) return;
    const int32_t next = stepper_.parser.after(row, exit.terminals);
    facts_.gave_up |= next == kNothing;
    if (next != kNothing) take_entries(next, exit.entries);
  }
}

void MaskBuilder::take_below(Reading reading, uint32_t node) {
  const auto take = [&](int32_t row, int32_t state) {
    take_run(row,
             [&](bool all_exits) -> const Run& { return runs_.below(node, state, all_exits); });
  };
  if (!stepper_.lexer.expanded(reading.state).takes.empty())
    return take(reading.row, reading.state);
  // The terminal is over, so every token begins the next one, and none needs listing as an exit.
  if (!may_work(kThreadSteps * stepper_.parser.threads(reading.row))) return;
  const int32_t row = stepper_.ended(reading);
  facts_.gave_up |= row == kNothing;
  if (row == kNothing) return;
  const Opening& opening = stepper_.parser.opening(row);
  if (node != CharacterTrie::kRoot && !opening.first.meets(trie_[node].below)) return;
  for (const int32_t start : opening.starts) take(row, start);
  for (const int32_t terminal : opening.documents) {
    trie_.each_child(node, stepper_.language.terminals[terminal].first,
                     [&](uint32_t child) { begin_document(row, terminal, child); });
  }
}

void MaskBuilder::begin_document(int32_t row, int32_t terminal, uint32_t node) {
  if (!may_work(1)) return;
  const auto reading = stepper_.begin_document(row, terminal, trie_[node].character);
  if (reading) enter_document(*reading, node, false);
}

// Under greedy terminals a token has one way through the runs, so none is met twice.
bool MaskBuilder::is_new(int32_t row, int32_t entries) {
  return stepper_.language.is_all_greedy || entered_.add(row, entries);
}

void MaskBuilder::take_entries(int32_t row, int32_t entries) {
  const Opening& opening = stepper_.parser.opening(row);
  if (!opening.first.meets(runs_.first(entries)) || !is_new(row, entries)) return;
  for (const int32_t start : opening.starts) {
    take_run(row, [&](bool all_exits) -> const Run& {
      return runs_.entering(entries, start, all_exits);
    });
  }
  for (const int32_t terminal : opening.documents) {
    const Outlook& first = stepper_.language.terminals[terminal].first;
    if (!first.meets(runs_.first(entries))) continue;
    for (size_t index = 1; index < runs_.entries(entries).size(); index += 2) {
      const int32_t node = runs_.entries(entries)[index];
      if (first.has(trie_.bit(node))) begin_document(row, terminal, node);
    }
  }
}

void MaskBuilder::take_singly(const Readings& readings, Token token) {
  if (writer_.has(token)) return;
  if (!may_work(kDocumentSteps * (readings.plain.size() + readings.documents.size()))) return;
  if (fits(stepper_.cost(stepper_.after_token(readings, token, first_), budget_)))
    writer_.allow(token);
}

void MaskBuilder::take_markers(const Readings& readings) {
  const bool may_take_any = std::any_of(
      readings.documents.begin(), readings.documents.end(),
      [&](const auto& one) { return stepper_.document(one.terminal).takes_special_tokens(); });
  const Outlook next = stepper_.outlook(readings);
  for (const auto& [token, name] : stepper_.language.markers.entries()) {
    if (may_take_any || readings.needs_quote || next.has(Outlook::bit_of(character_at(name, 0))))
      take_singly(readings, token);
  }
}

void MaskBuilder::take_whole_tokens(Reading reading) {
  const int32_t row = stepper_.ended(reading);
  if (row == kNothing) return;
  for (const int32_t terminal : stepper_.parser.opening(row).tokens) {
    const int32_t next = stepper_.parser.after_terminal(row, terminal);
    if (next != kNothing && fits(stepper_.endings.cost({next, kBetween}, budget_))) {
      writer_.add({stepper_.language.terminals[terminal].tokens, {}});
    }
  }
}

void MaskBuilder::finish_escape(const Readings& readings, uint32_t index) {
  for (uint32_t child = trie_[index].first_child; child < trie_[index].children_end; ++child) {
    const CharacterNode& node = trie_[child];
    if (!Outlook::is_ascii(node.bit) || !may_work(1)) continue;
    Readings next = readings;
    stepper_.step_byte(next, static_cast<char>(node.character));
    if (next.empty()) continue;
    if (node.ends_token() && fits(stepper_.cost(stepper_.after(next, {}), budget_))) {
      for (uint32_t place = node.begin; place < node.own_end; ++place)
        writer_.allow(trie_.token(place));
    }
    if (next.decoder.pending()) {
      finish_escape(next, child);
    } else if (node.own_end < node.end) {
      for (const Reading reading : next.plain) take_below(reading, child);
    }
  }
}

void MaskBuilder::retake_escapes(const Readings& readings) {
  const CharacterTries& tries = stepper_.tries;
  for (const Token token : tries.unescaped) writer_.forbid(token);
  for (const Token token : tries.with_backslash) take_singly(readings, token);
  if (!readings.decoder.after_backslash()) return;
  for (const Token token : tries.with_first_quote) take_singly(readings, token);
}

void MaskBuilder::take_document(const DocumentReading& reading) {
  const int64_t rest = stepper_.endings.least_tokens({reading.row, kBetween});
  const size_t words = stepper_.language.index.mask_words();
  if (!may_work(4 * words) || !fits(Cost{rest})) return;
  const Grammar& document = *stepper_.language.terminals[reading.terminal].document;
  const Budget left = without(budget_, rest);
  MaskFacts own;
  if (writer_.has_begun()) {
    const auto bits = std::make_shared<Bits>(words);
    MaskWriter writer(bits->data(), words);
    own = document.begin_mask({*reading.state, left, false}, writer);
    writer_.add({bits, {}});
  } else {
    own = document.begin_mask({*reading.state, left, false}, writer_);
  }
  facts_.headroom = greater_of(facts_.headroom, own.headroom + Cost{rest});
  facts_.least_budget = std::max(facts_.least_budget, plus(own.least_budget, rest));
  facts_.greatest_budget = std::min(facts_.greatest_budget, plus(own.greatest_budget, rest));
  if (left.tokens == 0 && own.greatest_budget == 0) take_before_brackets(reading);
  facts_.add_doubts(own);
}

void MaskBuilder::take_before_brackets(const DocumentReading& reading) {
  const TokenIndex& index = stepper_.language.index;
  const Machine& machine = stepper_.document(reading.terminal);
  const ByteSet needed = machine.prospects(*reading.state).needed;
  Bits bits(index.mask_words());
  MaskWriter writer(bits.data(), bits.size());
  facts_.ran_out |= machine.fill(*reading.state, {1}, false, writer).ran_out;
  const ByteSet brackets = ByteSet::of(kClosingBrackets);
  for (size_t word = 0; word < bits.size(); ++word) {
    for (uint32_t rest = bits[word] & ~writer_.word(word); rest; rest &= rest - 1) {
      const auto token = static_cast<Token>(32 * word + lowest_bit(rest));
      const auto& text = index.text(token, false);
      if (!text || !(needed & ~(ByteSet::of(*text) | brackets)).empty()) continue;
      if (!may_work(kDocumentSteps)) return;
      const StatePointer state = machine.after(*reading.state, *text);
      if (state && fits(stepper_.cost({reading.row, reading.terminal, state}, budget_)))
        writer_.allow(token);
    }
  }
}

void MaskBuilder::enter_document(const DocumentReading& reading, uint32_t index, bool exits_only) {
  const CharacterNode& node = trie_[index];
  if (node.ends_token() && !exits_only && may_work(kDocumentSteps) &&
      fits(stepper_.cost(reading, budget_))) {
    for (uint32_t place = node.begin; place < node.own_end; ++place)
      writer_.allow(trie_.token(place));
  }
  if (node.own_end == node.end) return;
  if (stepper_.document(reading.terminal).is_complete(*reading.state))
    take_below({reading.row, kBetween}, index);
  descend_document(reading, index, exits_only);
}

void MaskBuilder::descend_document(const DocumentReading& reading, uint32_t index,
                                   bool exits_only) {
  const Machine& machine = stepper_.document(reading.terminal);
  const Outlook& followers = stepper_.parser.opening(reading.row).first;
  const Prospects prospects = machine.prospects(*reading.state);
  // A token leaves the document only if it has all that the document needs, and what may follow.
  const Outlook needed = Outlook::of_printable(prospects.needed);
  const auto may_leave = [&](const Outlook& ahead, const Outlook& later) {
    return !exits_only || (ahead.includes(needed) && later.meets(followers));
  };
  const Outlook candidates = Outlook::of_first_bytes(prospects.candidates);
  const auto visit = [&](uint32_t child) {
    const CharacterNode& next = trie_[child];
    if (!may_leave(next.from_here(), next.below)) return;
    const std::string bytes = trie_.text(next);
    if (!prospects.candidates.has(bytes[0]) || !may_work(kDocumentSteps)) return;
    if (StatePointer state = machine.after(*reading.state, bytes))
      enter_document({reading.row, reading.terminal, std::move(state)}, child, exits_only);
  };
  const auto visit_children = [&](uint32_t node) {
    const Outlook& below = trie_[node].below;
    if (below.meets(candidates) && may_leave(below, below))
      trie_.each_child(node, candidates, visit);
  };
  if (index != CharacterTrie::kRoot) return visit_children(index);
  // Within a string, any character may come next, but few tokens have the bracket after it.
  if (exits_only && !needed.empty()) {
    for (const uint32_t child : trie_.first_nodes_with(needed)) {
      if (candidates.has(trie_.bit(child))) visit(child);
    }
    return;
  }
  for (uint32_t kind = trie_[index].first_child; kind < trie_[index].children_end; ++kind)
    visit_children(kind);
}

}  // namespace constrain::context_free
