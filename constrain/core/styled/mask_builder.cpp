#include "styled/mask_builder.hpp"

#include "json/mask_builder.hpp"

namespace constrain::styled {
namespace {

// Fewer tokens than this are quicker to step through than to judge at once.
constexpr uint32_t kManyTokens = 64;

// The tokens of up to each number of bytes, as far as a key that is written again can have them.
struct ShortTokens {
  explicit ShortTokens(const TokenIndex& index)
      : up_to(kLongestRepeatedKey + 1, Bits(index.mask_words())) {
    for (Token token = 0; token < index.size(); ++token) {
      const auto& text = index.text(token, false);
      if (text && text->size() < up_to.size()) set_bit(up_to[text->size()].data(), token);
    }
    for (size_t bytes = 1; bytes < up_to.size(); ++bytes)
      unite(up_to[bytes].data(), up_to[bytes - 1]);
  }

  std::vector<Bits> up_to;
};

}  // namespace

MaskFacts MaskBuilder::build(const std::vector<Reading>& readings) {
  costs_.endings.planner.limit_steps(stepper_.json.tables.mask_steps);
  for (const Reading& reading : readings) walk(Trie::kRoot, reading, false);
  for (const Token token : allowed_) writer_.allow(token);
  writer_.finish();
  may_work(0);
  facts_.gave_up |= costs_.endings.planner.gave_up();
  return facts_;
}

bool MaskBuilder::may_work(int64_t steps) {
  costs_.steps += steps;
  facts_.ran_out |= costs_.steps + costs_.endings.planner.steps() > stepper_.json.tables.mask_steps;
  return !facts_.ran_out;
}

bool MaskBuilder::fits(const Reading& reading) {
  const Cost cost = costs_.cost(reading, budget_);
  return cost.tokens < kUnbounded && facts_.note(cost, budget_);
}

void MaskBuilder::allow_own(uint32_t node) {
  for (uint32_t place = trie_[node].begin; place < trie_[node].own_end; ++place)
    allowed_.push_back(trie_.token(place));
}

void MaskBuilder::take_blanks(uint32_t node, const Reading& reading) {
  const Instruction& blanks = stepper_.program[reading.at];
  Reading after = reading;
  after.at = blanks.next, after.count = 0;
  const auto run = lexicon_.blank_run(node, blanks.bytes, kMostBlanks - reading.count,
                                      stepper_.program[after.at].first);
  if (!may_work(run->steps)) return;
  // However many blanks a token adds, the ending is the same.
  const std::vector<Token>& tokens = run->inside.sparse;
  if (!tokens.empty() && fits(reading))
    allowed_.insert(allowed_.end(), tokens.begin(), tokens.end());
  for (const uint32_t end : run->ends) walk(end, after, false);
}

bool MaskBuilder::is_in_bulk(uint32_t node, const Reading& reading) const {
  const Operation operation = stepper_.program[reading.at].operation;
  const JsonState& json = reading.json;
  if (json.decoder.pending()) return false;
  if (operation == Operation::kCopy) return node == Trie::kRoot && json.phase == Phase::kNumber;
  if (operation != Operation::kCharacter || !json.has_rule()) return false;
  // What is known of the bytes of tokens holds only for whole ones. See `take_by_line`.
  return node == Trie::kRoot ||
         (trie_[node].end - trie_[node].own_end >= kManyTokens && !json.in_key &&
          stepper_.program.later_bytes(reading.at).size() == 255);
}

void MaskBuilder::walk(uint32_t node, const Reading& reading, bool words_only) {
  ByteSet wanted = node == Trie::kRoot ? ByteSet::all() : ByteSet();
  for (uint32_t child = trie_[node].first_child;
       node != Trie::kRoot && child < trie_[node].children_end; ++child) {
    wanted.add(trie_.byte(child));
  }
  wanted.remove(kEndOfText);
  stepper_.expand(reading, wanted, [&](const Reading& ready) {
    const Operation operation = stepper_.program[ready.at].operation;
    const bool in_bulk = !words_only && is_in_bulk(node, ready);
    if (in_bulk) take_scalar(node, ready);
    const bool keeps_to_words = words_only || in_bulk;
    if (operation == Operation::kBlanks && !keeps_to_words) {
      take_blanks(node, ready);
    } else if (!keeps_to_words || operation == Operation::kCharacter) {
      step_children(node, ready, keeps_to_words);
    }
  });
}

void MaskBuilder::step_children(uint32_t node, const Reading& reading, bool words_only) {
  ByteSet bytes = stepper_.readable(reading);
  if (words_only) {
    JsonState words = reading.json;
    words.scanners.retain([](const Scanner& scanner) { return !scanner.rule; });
    bytes = bytes & stepper_.json.candidates(words);
  }
  trie_.each_child(node, bytes, [&](uint32_t child) {
    Reading next = reading;
    if (!may_work(1) || !stepper_.read(next, trie_.byte(child))) return;
    const TrieNode& here = trie_[child];
    if (trie_.ends_token(child) && fits(next)) allow_own(child);
    if (here.own_end < here.end) walk(child, next, words_only);
  });
}

void MaskBuilder::take_scalar(uint32_t node, const Reading& reading) {
  if (budget_.is_limited()) {
    any_part(reading, [&](const Reading& part) {
      if (part.json.phase == Phase::kNumber || part.json.has_rule()) take_within(node, part);
      return false;
    });
  } else {
    take_within(node, reading);
  }
  const Program& program = stepper_.program;
  const ByteSet& first = program[reading.at].bytes;
  const ByteSet& exits = program.exit_bytes(reading.at);
  // A string takes nearly any text, so a list of all such tokens is shorter than a walk to them.
  if (node != Trie::kRoot || reading.json.in_key || reading.json.phase == Phase::kNumber)
    return take_leaving(node, reading, exits);
  const auto leaving = lexicon_.holding(first, exits);
  for (const auto& [word, tokens] : *leaving) {
    for (uint32_t left = tokens & ~writer_.word(word); left; left &= left - 1) {
      const Token token = 32 * word + lowest_bit(left);
      const std::string_view bytes = *lexicon_.index.text(token, false);
      Reading next = reading;
      if (may_work(bytes.size()) && stepper_.read(next, bytes[0]) && takes(next, bytes.substr(1)))
        allowed_.push_back(token);
    }
  }
}

void MaskBuilder::take_leaving(uint32_t node, const Reading& reading, const ByteSet& exits) {
  trie_.each_child(node, stepper_.readable(reading), [&](uint32_t child) {
    if ((lexicon_.columns().below(child) & exits).empty()) return;
    uint32_t place = trie_[child].own_end;
    while (place < trie_[child].end && writer_.has(trie_.token(place))) ++place;
    if (place == trie_[child].end || !may_work(1)) return;
    Reading next = reading;
    if (!stepper_.read(next, trie_.byte(child))) return;
    const Instruction& loop = stepper_.program[next.at];
    Reading leaving = next;
    next.at = loop.next, leaving.at = loop.other;
    take_leaving(child, next, exits), walk(child, leaving, false);
  });
}

void MaskBuilder::take_within(uint32_t node, const Reading& reading) {
  const std::optional<Costs::Line> line = costs_.line(reading, budget_);
  if (!line) return;
  if (line->key_copies == 0) return void(take_by_line(node, reading, *line, nullptr));
  // Each byte of a token adds to what is written again, so a shorter one may fit where it does not.
  const std::vector<Bits>& up_to = lexicon_.survey<ShortTokens>().up_to;
  for (size_t bytes = up_to.size() - 1; bytes > 0; --bytes) {
    if (take_by_line(node, reading, line->with_key(reading.json.offset + bytes), &up_to[bytes]))
      break;
  }
}

bool MaskBuilder::take_by_line(uint32_t node, const Reading& reading, Costs::Line line,
                               const Bits* among) {
  const size_t words = lexicon_.index.mask_words();
  if (!may_work(words)) return true;
  const Tables& tables = stepper_.json.tables;
  const auto build = [&](MaskWriter& writer) {
    return constrain::MaskBuilder(tables, lexicon_, line.within(budget_), tables.mask_steps, writer)
        .build_within(reading.json, node);
  };
  const ByteSet& first = stepper_.program[reading.at].bytes;
  const bool takes_any = first.size() == 255 || reading.json.phase == Phase::kNumber;
  MaskFacts own;
  if (takes_any && !among && !writer_.has_begun()) {
    own = build(writer_);
  } else {
    Bits bits(words);
    MaskWriter writer(bits.data(), words);
    own = build(writer);
    if (node == Trie::kRoot) {
      intersect(bits, *lexicon_.made_of(first, stepper_.program.later_bytes(reading.at)));
      if (among) intersect(bits, *among);
      writer_.add({lexicon_.shared(std::move(bits)), {}});
    } else {
      trie_.each_child(node, first, [&](uint32_t child) {
        for (uint32_t place = trie_[child].begin; place < trie_[child].end; ++place) {
          if (has_bit(bits.data(), trie_.token(place))) writer_.allow(trie_.token(place));
        }
      });
    }
  }
  facts_.add_doubts(own);
  facts_.greatest_budget = std::min(
      facts_.greatest_budget,
      own.greatest_budget == kUnbounded ? kUnbounded : line.at(own.greatest_budget + 1) - 1);
  if (own.is_empty) return own.greatest_budget == kUnbounded;
  facts_.least_budget =
      std::max(facts_.least_budget, budget_.is_limited() ? line.at(own.least_budget) : 0);
  facts_.headroom = greater_of(facts_.headroom, line.at(own.headroom));
  return own.greatest_budget == kUnbounded;
}

bool MaskBuilder::takes(const Reading& reading, std::string_view bytes) {
  if (bytes.empty()) return fits(reading);
  bool is_taken = false;
  stepper_.expand(reading, ByteSet::of(bytes.substr(0, 1)), [&](const Reading& ready) {
    if (is_taken || !stepper_.readable(ready).has(bytes[0])) return;
    Reading next = ready;
    is_taken = stepper_.read(next, bytes[0]) && takes(next, bytes.substr(1));
  });
  return is_taken;
}

}  // namespace constrain::styled
