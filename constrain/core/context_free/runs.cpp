#include "context_free/runs.hpp"

#include <utility>

namespace constrain::context_free {
namespace {

// Setting more bits than this, one by one, is slower than uniting two masks.
constexpr uint32_t kMostSparse = 768;
// A probe for the states of free text: that takes it, and hardly any marker has it.
constexpr char32_t kCommonIdeograph = 0x4E00;
// With more classes of first characters to walk again, a whole walk is as quick.
constexpr int32_t kMostDiffering = 12;
// For a walk that ran out of work. It is not kept.
const Run kNoRun;

// A walk spends most of its time waiting for nodes, so it asks for those of a level all at once.
void prefetch([[maybe_unused]] const CharacterNode& node) {
#ifdef __GNUC__
  __builtin_prefetch(&node);
  __builtin_prefetch(&node + 1);
#endif
}

}  // namespace

std::vector<Completion> completions_of(const Language& language, const Decoder& decoder) {
  std::vector<Completion> completions;
  language.classes->alphabet.any_in(decoder.candidates()[0], [&](int32_t member,
                                                                 CharacterRange part) {
    const auto is_same = [&](const Completion& other) { return other.character_class == member; };
    if (std::any_of(completions.begin(), completions.end(), is_same)) return false;
    std::string bytes;
    decoder.spell(part.first, false, bytes);
    const auto is_single = [&](char byte) { return language.index.has_single(byte); };
    const int32_t tokens = std::all_of(bytes.begin(), bytes.end(), is_single)
                               ? bytes.size()
                               : language.count_tokens(bytes);
    if (tokens < kVeryFar) completions.push_back({member, std::move(bytes), tokens});
    return false;
  });
  return completions;
}

class Runs::Walk {
 public:
  Walk(Runs& runs, bool all_exits)
      : runs_(runs), lexer_(runs.lexer_), trie_(runs.trie_), all_exits_(all_exits) {}

  // Each of these three returns whether all the tokens stay.
  bool enter(uint32_t index, int32_t state) {
    const CharacterNode& node = trie_[index];
    if (node.own_end == node.end) return hold(index, false, state), true;
    if (takes_whole(node, state)) return hold(index, true, state), true;
    if (node.ends_token()) hold(index, false, state);
    return descend(node, state);
  }

  bool descend(const CharacterNode& node, int32_t state) {
    const LexerState& from = lexer_.expanded(state);
    Outlook matters = from.takes;
    matters.unite(from.followers);
    if (!matters.meets(node.below) || lexer_.steps_left < 0) return false;
    // Whatever takes a character beyond ASCII also takes an unfinished one.
    const bool is_narrow = !matters.has(Outlook::kUnfinished);
    bool all_stay = true;
    SmallVector<uint32_t, 64> children;
    for (uint32_t child = node.first_child; child < node.children_end; ++child, ++steps_) {
      const uint8_t bit = trie_.bit(child);
      if (matters.has(bit)) {
        children.push_back(child), prefetch(trie_[child]);
        continue;
      }
      all_stay = false;
      if (is_narrow && !Outlook::is_ascii(bit)) break;
    }
    // A leaf's first child would lie past the end, so this begins one node early.
    for (const uint32_t child : children) prefetch(trie_[trie_[child].first_child - 1]);
    for (const uint32_t child : children) all_stay &= step(child, state, from);
    return all_stay;
  }

  bool step(uint32_t index, int32_t state, const LexerState& from) {
    const CharacterNode& node = trie_[index];
    if (node.is_unfinished())
      return hold(index, false, state, runs_.unfinished_number(node)), false;
    const int32_t member = runs_.language_.class_of(node.character),
                  next = lexer_.next(state, member);
    const bool stays = next != kNothing && enter(index, next);
    if (!from.followers.has(node.bit) || (from.is_greedy && next != kNothing)) return stays;
    if (stays && !all_exits_) {
      run_.lacks_exits = true;
    } else {
      exits_.push_back({from.matched, member, static_cast<int32_t>(index)});
    }
    return stays;
  }

  bool takes_whole(const CharacterNode& node, int32_t state) {
    const LexerState& here = lexer_.expanded(state);
    if (node.below.meets(here.leaves)) return false;
    const bool may_exit = !here.is_greedy && node.below.meets(here.followers);
    run_.lacks_exits |= may_exit && !all_exits_;
    return !(may_exit && all_exits_);
  }

  // Notes the node's own tokens, or with `is_whole` all those below it too.
  void hold(uint32_t index, bool is_whole, int32_t state, int32_t unfinished = kNothing) {
    if (run_.groups.empty() || run_.groups[last_].state != state ||
        run_.groups[last_].unfinished != unfinished) {
      if ((last_ = groups_.find(state, unfinished)) == kUnknown) {
        groups_.add(state, unfinished, last_ = static_cast<int32_t>(run_.groups.size()));
        run_.groups.push_back({state, unfinished, nullptr, 0, 0});
      }
    }
    const CharacterNode& node = trie_[index];
    const uint32_t end = is_whole ? node.end : node.own_end;
    run_.groups[last_].end += end - node.begin;
    const std::shared_ptr<const Bits>* bits = is_whole ? trie_.all_tokens(index) : nullptr;
    Held* last = held_.empty() ? nullptr : &held_.back();
    if (last && last->group == last_ && last->end == node.begin && !last->bits && !bits) {
      last->end = end;
    } else {
      held_.push_back({last_, node.begin, end, bits});
    }
  }

  // Takes over the run of a state that differs only on some first characters, and walks those.
  void adapt(const Run& base, int32_t state, const Outlook& differing) {
    const LexerState& from = lexer_.expanded(state);
    const CharacterNode& root = trie_[CharacterTrie::kRoot];
    Bits walked(runs_.language_.index.mask_words());
    for (uint32_t kind = root.first_child; kind < root.children_end; ++kind) {
      for (uint32_t child = trie_[kind].first_child; child < trie_[kind].children_end; ++child) {
        if (!differing.has(trie_.bit(child))) continue;
        const CharacterNode& node = trie_[child];
        step(child, state, from);
        for (uint32_t place = node.begin; place < node.end; ++place)
          set_bit(walked.data(), trie_.token(place));
      }
    }
    for (const Run::Exit exit : base.exits) {
      const List list = runs_.entries(exit.entries);
      for (size_t index = 0; index < list.size(); index += 2) {
        if (!has_bit(walked.data(), trie_.token(trie_[list[index + 1]].begin)))
          exits_.push_back({exit.terminals, list[index], list[index + 1]});
      }
    }
    pack_groups();
    for (const Run::Group& group : base.groups) add_without(base, group, walked);
    run_.lacks_exits |= base.lacks_exits, steps_ += base.steps;
  }

  Run finish() {
    pack_groups();
    pack_exits();
    run_.steps = steps_ + static_cast<int64_t>(run_.groups.size());
    runs_.other_bytes_ += sizeof(Run) + run_.groups.capacity() * sizeof(Run::Group) +
                          4 * run_.tokens.size() + run_.exits.capacity() * sizeof(Run::Exit);
    return std::move(run_);
  }

 private:
  struct Held {
    int32_t group;
    uint32_t begin, end;
    const std::shared_ptr<const Bits>* bits;
  };
  struct Exit {
    int32_t terminals, character_class, node;
  };

  void add_without(const Run& base, Run::Group group, const Bits& left_out) {
    const auto begin = static_cast<uint32_t>(run_.tokens.size());
    for (uint32_t place = group.begin; place < group.end; ++place) {
      if (!has_bit(left_out.data(), base.tokens[place])) run_.tokens.push_back(base.tokens[place]);
    }
    group.begin = begin, group.end = static_cast<uint32_t>(run_.tokens.size());
    if (group.dense) {
      const auto bits = std::make_shared<Bits>(*group.dense);
      for (size_t word = 0; word < left_out.size(); ++word) (*bits)[word] &= ~left_out[word];
      group.dense = bits, runs_.other_bytes_ += 4 * bits->size();
    }
    if (group.dense || group.begin < group.end) run_.groups.push_back(std::move(group));
  }

  void pack_groups() {
    if (std::exchange(is_packed_, true)) return;
    const size_t words = runs_.language_.index.mask_words();
    std::vector<uint32_t*> dense(run_.groups.size());
    uint32_t sparse = 0;
    for (size_t index = 0; index < dense.size(); ++index) {
      Run::Group& group = run_.groups[index];
      const uint32_t count = group.end;
      group.begin = group.end = sparse;
      if (count <= kMostSparse) {
        sparse += count;
        continue;
      }
      const auto bits = std::make_shared<Bits>(words);
      group.dense = bits, dense[index] = bits->data();
      runs_.other_bytes_ += 4 * words;
    }
    run_.tokens.resize(sparse);
    for (const Held held : held_) {
      uint32_t* bits = dense[held.group];
      if (held.bits) {
        unite(bits, **held.bits);
      } else if (bits) {
        for (uint32_t place = held.begin; place < held.end; ++place)
          set_bit(bits, trie_.token(place));
      } else {
        uint32_t& end = run_.groups[held.group].end;
        for (uint32_t place = held.begin; place < held.end; ++place)
          run_.tokens[end++] = trie_.token(place);
      }
    }
  }

  // In the order of the walk, which does not depend on how the lists of terminals are numbered.
  void pack_exits() {
    std::vector<std::pair<std::vector<int32_t>, Outlook>> lists;
    PairMap places;
    for (const Exit exit : exits_) {
      if (places.add(exit.terminals, 0, static_cast<int32_t>(lists.size()))) {
        lists.emplace_back();
        run_.exits.push_back({exit.terminals, kNothing});
      }
      auto& [list, first] = lists[places.find(exit.terminals, 0)];
      list.push_back(exit.character_class), list.push_back(exit.node);
      first.add(trie_[exit.node].bit);
    }
    for (size_t index = 0; index < lists.size(); ++index) {
      const size_t entries = run_.exits[index].entries = runs_.entries_.number(lists[index].first);
      if (entries == runs_.firsts_.size()) runs_.firsts_.push_back(lists[index].second);
    }
  }

  Runs& runs_;
  Lexer& lexer_;
  const CharacterTrie& trie_;
  const bool all_exits_;
  Run run_;
  PairMap groups_;
  int32_t last_ = 0;
  bool is_packed_ = false;
  std::vector<Held> held_;
  std::vector<Exit> exits_;
  int64_t steps_ = 0;
};

size_t Runs::bytes() const {
  return known_.bytes() + known_unfinished_.bytes() + entries_.bytes() + unfinished_.bytes() +
         firsts_.capacity() * sizeof(Outlook) + other_bytes_;
}

template <typename Begin>
const Run& Runs::find(int32_t source, int32_t state, bool all_exits, Begin begin) {
  const int32_t known = known_.find(2 * state + all_exits, source);
  if (known != kUnknown) return runs_[known];
  Walk walk(*this, all_exits);
  begin(walk);
  if (lexer_.steps_left < 0) return kNoRun;
  const Run& run = runs_.add(walk.finish());
  known_.add(2 * state + all_exits, source, static_cast<int32_t>(runs_.size()) - 1);
  return run;
}

const Run& Runs::below(uint32_t index, int32_t state, bool all_exits) {
  return find(-1 - static_cast<int32_t>(index), state, all_exits, [&](Walk& walk) {
    const CharacterNode& node = trie_[index];
    if (index != CharacterTrie::kRoot) return void(walk.descend(node, state));
    Outlook differing;
    if (const int32_t base = looping_state_like(state, differing); base != kNothing)
      return walk.adapt(below(index, base, all_exits), state, differing);
    for (uint32_t kind = node.first_child; kind < node.children_end; ++kind) {
      if (trie_[kind].begin < trie_[kind].end) walk.enter(kind, state);
    }
  });
}

int32_t Runs::looping_state_like(int32_t state, Outlook& differing) {
  const int32_t wide = language_.class_of(kCommonIdeograph), base = lexer_.next(state, wide);
  if (base == kNothing || base == state || lexer_.next(base, wide) != base ||
      lexer_[base].matched != lexer_[state].matched)
    return kNothing;
  int32_t count = 0;
  for (int32_t member = 0; member < language_.class_count(); ++member) {
    if (lexer_.next(state, member) == lexer_.next(base, member)) continue;
    differing.unite(language_.class_outlooks[member]);
    if (++count > kMostDiffering) return kNothing;
  }
  return base;
}

const Run& Runs::entering(int32_t entries, int32_t start, bool all_exits) {
  return find(entries, start, all_exits, [&](Walk& walk) {
    const List list = entries_[entries];
    for (size_t index = 1; index < list.size(); index += 2) prefetch(trie_[list[index]]);
    for (size_t index = 0; index < list.size(); index += 2) {
      const int32_t next = lexer_.next(start, list[index]);
      if (next != kNothing) walk.enter(list[index + 1], next);
    }
  });
}

int32_t Runs::unfinished_number(const CharacterNode& node) {
  const CharacterRange range = trie_.decoder(node).candidates()[0];
  // Most ranges lie within one class, and are then alike if they lack as many bytes.
  const Alphabet& alphabet = language_.classes->alphabet;
  int32_t parts = 0;
  alphabet.any_in(range, [&](uint32_t, CharacterRange) { return ++parts > 1; });
  const bool is_plain = parts == 1 && language_.has_all_continuations;
  const int32_t first = is_plain ? -1 - language_.class_of(range.first) : range.first;
  const int32_t second =
      is_plain ? utf8_length(range.first) - trie_.unfinished_bytes(node) : range.last;
  int32_t number = known_unfinished_.find(first, second);
  if (number != kUnknown) return number;
  std::vector<int32_t> pairs;
  for (const Completion& completion : completions_of(language_, trie_.decoder(node))) {
    pairs.push_back(completion.character_class), pairs.push_back(completion.tokens);
  }
  known_unfinished_.add(first, second, number = unfinished_.number(pairs));
  return number;
}

}  // namespace constrain::context_free
