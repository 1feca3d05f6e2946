// Scalars settle first. Round n then settles the containers whose members can all be taken from
// earlier rounds, which gives them height n. A shape that never settles has no value, as happens
// to a recursion with no way out, and the stepper never enters it.
#include "automaton/settle.hpp"

#include "automaton/planner.hpp"
#include "automaton/ways_out.hpp"

namespace constrain {
namespace {

// For all the searches of one grammar: a few seconds.
constexpr int64_t kMostMoves = 1'500'000;

class Settler {
 public:
  Settler(Tables& tables, const TokenIndex& index)
      : tables_(tables), stepper_(tables, index), speller_(stepper_.speller), moves_(stepper_) {}

  void run() {
    tables_.spellable = stepper_.index.complete();
    std::vector<int32_t> waiting;
    for (size_t number = 0; number < tables_.shapes.size(); ++number) {
      Shape& shape = tables_.shapes[number];
      survey(shape);
      if (!shape.is_container()) settle_scalar(shape);
      if (shape.is_container()) waiting.push_back(static_cast<int32_t>(number));
    }
    update_nodes(0);
    for (Shape& shape : tables_.shapes) shape.plentiful_items = has_plentiful_items(shape);
    for (int32_t height = 1; height <= tables_.max_depth && !waiting.empty(); ++height) {
      const auto rest = std::remove_if(waiting.begin(), waiting.end(), [&](int32_t shape) {
        if (!has_value(shape, height)) return false;
        tables_.shapes[shape].height = height;
        return true;
      });
      // Unique items may need more nesting than any one of them does, with no new shape to show.
      const auto has_deep_value = [&](int32_t shape) {
        return has_value(shape, tables_.max_depth);
      };
      if (rest == waiting.end() &&
          !(tables_.searches && std::any_of(waiting.begin(), waiting.end(), has_deep_value))) {
        break;
      }
      waiting.erase(rest, waiting.end());
      update_nodes(height);
      tables_.max_height = height;
    }
    for (const int32_t shape : waiting) tables_.abandoned |= abandoned_[shape];
    const auto has_deeper_value = [&](int32_t shape) {
      return has_value(shape, 2 * tables_.max_depth + 8);
    };
    const auto is_empty = [&](int32_t node) { return tables_.nodes[node].height == kNeverFits; };
    const bool empty = std::any_of(tables_.documents.begin(), tables_.documents.end(), is_empty);
    tables_.too_deep = empty && !tables_.abandoned &&
                       std::any_of(waiting.begin(), waiting.end(), has_deeper_value);
    for (Shape& shape : tables_.shapes) {
      if (shape.height == kNeverFits) continue;
      if (shape.is_container()) measure_slack(shape);
      tables_.max_slack = std::max(tables_.max_slack, shape.slack);
      tables_.max_slack_per_key = std::max(tables_.max_slack_per_key, shape.slack_per_key);
    }
    if (tables_.outline) find_ways_out(tables_, stepper_);
  }

 private:
  void survey(Shape& shape) {
    for (uint32_t rank = 0; rank < shape.words.size(); ++rank) {
      const std::string& word = shape.words[rank];
      for (size_t at = 0; at < word.size(); at += utf8_length(character_at(word, at))) {
        shape.words_may_escape |= speller_.word_allows_escape(character_at(word, at));
        tables_.spellable &= speller_.can_write(character_at(word, at));
      }
    }
    if (shape.text && !tables_.quoted) tables_.spellable &= every_class_writable(shape.text->dfa());
    tables_.searches |=
        shape.unique || !shape.quotas.empty() || (shape.scarce_keys && shape.minimum > 1);
  }

  bool every_class_writable(const Dfa& dfa) const {
    for (uint32_t column = 1; column < dfa.alphabet().size(); ++column) {
      const CharacterSet& members = dfa.alphabet().classes()[column];
      const auto writable = [&](CharacterRange range) {
        const char32_t last = std::min<char32_t>(range.last, range.first + 127);
        for (char32_t character = range.first; character <= last; ++character) {
          if (speller_.can_write(character)) return true;
        }
        return false;
      };
      if (std::none_of(members.begin(), members.end(), writable)) return false;
    }
    return true;
  }

  // Each excluded key can make the next free one longer, by at most a tour of the automaton.
  static int64_t slack_per_key(const TextRule& rule) {
    if (rule.dfa().universal()) return 1;
    return times(plus(rule.dfa().size(), rule.longest_ending()), kWidestCharacter);
  }

  void settle_scalar(Shape& shape) const {
    if (shape.kind == Kind::kNumber) {
      if (shape.number->empty()) return;
      shape.cost = speller_.cost(shape.number->shortest());
      shape.slack = shape.number->longest_ending();
    } else if (shape.kind == Kind::kText) {
      if (shape.text->empty()) return;
      shape.slack = longest_spelling(*shape.text);
      shape.cost = shape.slack;
      if (shape.text->shortest_ending(0, 0) <= 64) {
        speller_.any_ending(*shape.text, {0, 0, {}}, [&](const std::string& text) {
          shape.cost = speller_.cost('"' + speller_.spell(text) + '"');
          return true;
        });
      }
    } else if (shape.kind == Kind::kWords) {
      if (shape.words.size() == 0) return;
      for (uint32_t rank = 0; rank < shape.words.size(); ++rank) {
        const int64_t cost = moves_.key_cost(shape.words[rank]) - speller_.cost(",:");
        shape.cost = std::min(shape.cost, cost);
        shape.slack = std::max(shape.slack, cost + kWidestCharacter);
      }
    } else {
      shape.cost = shape.slack = speller_.cost(kKeywords[static_cast<int>(shape.kind)]);
    }
    shape.height = 0;
  }

  bool has_plentiful_items(const Shape& shape) const {
    if (!shape.unique || shape.items.size() > 1 || !shape.quotas.empty()) return false;
    const std::vector<int32_t>& scalars = tables_.nodes[shape.items[0][0].node].cheapest_first;
    const auto enough = static_cast<size_t>(std::clamp<int64_t>(shape.minimum, 1, 4096));
    return std::any_of(scalars.begin(), scalars.end(), [&](int32_t number) {
      const Shape& item = tables_.shapes[number];
      if (item.text) return item.text->plentiful();
      const size_t values =
          item.number ? item.number->endings("", enough).size() : item.words.size();
      return static_cast<int64_t>(values) >= shape.minimum;
    });
  }

  void update_nodes(int32_t height) {
    static const ByteSet kFirstBytes[] = {
        ByteSet::of("n"),  ByteSet::of("t"),  ByteSet::of("f"), ByteSet::of("-0123456789"),
        ByteSet::of("\""), ByteSet::of("\""), ByteSet::of("["), ByteSet::of("{")};
    for (Node& node : tables_.nodes) {
      const size_t known = node.cheapest_first.size();
      for (const int32_t number : node.shapes) {
        const Shape& shape = tables_.shapes[number];
        if (shape.height != height) continue;
        node.cheapest_first.push_back(number);
        node.first_bytes |= kFirstBytes[static_cast<int>(shape.kind)];
        node.has_ample_text |= shape.text && shape.text->ample();
        if (known == 0) node.height = height, node.cost = std::min(node.cost, shape.cost);
      }
      if (node.cheapest_first.size() == known || node.cheapest_first.size() == 1) continue;
      std::stable_sort(node.cheapest_first.begin(), node.cheapest_first.end(),
                       [&](int32_t left, int32_t right) {
                         return tables_.shapes[left].cost < tables_.shapes[right].cost;
                       });
    }
  }

  // If it has, this also sets the container's cost and witness.
  bool has_value(int32_t number, int32_t height) {
    Shape& shape = tables_.shapes[number];
    if (shape.minimum > shape.maximum || shape.required > shape.maximum) return false;
    const int32_t room = height - 1;
    shape.witness.clear();
    int64_t cost = speller_.cost(shape.kind == Kind::kObject ? "{}" : "[]");
    // What must be written has to have a value already.
    const auto add = [&](const Member& member, int64_t overhead, int64_t count) {
      cost = plus(cost, times(plus(moves_.cost(member, room), overhead), count));
      return std::any_of(member.begin(), member.end(),
                         [&](Option option) { return tables_.nodes[option.node].height <= room; });
    };
    for (const Property& property : shape.properties) {
      if (property.required &&
          !add(property.member, moves_.key_cost(shape.words[property.rank]), 1)) {
        return false;
      }
    }
    for (int64_t index = 0; index < std::min<int64_t>(shape.items.size(), shape.minimum); ++index) {
      const bool last = index + 1 == static_cast<int64_t>(shape.items.size());
      if (!add(shape.items[index], 1, last ? shape.minimum - index : 1)) return false;
    }

    if (shape.minimum > shape.required || !shape.quotas.empty()) {
      State state = stepper_.start(0, height);
      SmallVector<int32_t, 8> alone;
      alone.push_back(number);
      stepper_.begin_value(state, alone);
      const Progress progress(tables_, *state.frame, state.frame->threads[0]);
      if (progress.needs_search()) {
        Planner planner(stepper_, kUnbounded, true);
        const Ending ending = planner.search(state);
        moves_made_ += planner.moves_made();
        if (moves_made_ > kMostMoves) {
          throw LimitError("the search for a valid document took too long");
        }
        abandoned_[number] = ending.status > Ending::Status::kNone;
        if (ending.status != Ending::Status::kFound) return false;
        shape.witness = (state.frame->is_object ? '{' : '[') + ending.text;
        cost = speller_.cost(shape.witness);
      } else if (state.frame->is_object) {
        const int64_t shortfall = progress.shortfall();
        if (shortfall > 0 && !stepper_.step(state, '"')) return false;
        cost = plus(cost, times(shortfall, dearest_member(shape)));
      }
    }
    shape.cost = cost;
    return true;
  }

  int64_t dearest_value(const Member& member) const {
    int64_t most = 0;
    for (const Option option : member) {
      const Node& node = tables_.nodes[option.node];
      if (node.height != kNeverFits) most = std::max(most, node.cost);
    }
    return most;
  }

  // Enough bytes for any one member that has a value so far, with its comma.
  int64_t dearest_member(const Shape& shape) const {
    int64_t most = 0;
    for (const Member& item : shape.items) most = std::max(most, plus(dearest_value(item), 1));
    for (const Property& property : shape.properties) {
      const int64_t key = moves_.key_cost(shape.words[property.rank]) + kWidestCharacter;
      most = std::max(most, plus(key, dearest_value(property.member)));
    }
    for (const KeyClass& key_class : shape.classes) {
      const int64_t excluded = plus(shape.words.size(), shape.minimum);
      const int64_t key =
          plus(longest_spelling(*key_class.rule), times(excluded, slack_per_key(*key_class.rule)));
      most = std::max(most, plus(plus(key, 2), dearest_value(key_class.member)));
    }
    return most;
  }

  void measure_slack(Shape& shape) const {
    // One member may be under way, besides those that the minimum asks for.
    const int64_t free_members = std::max<int64_t>(shape.minimum - shape.required, 0) + 1;
    shape.slack = plus(times(free_members, dearest_member(shape)), 2);
    for (const Property& property : shape.properties) {
      if (!property.required) continue;
      const int64_t key = moves_.key_cost(shape.words[property.rank]);
      shape.slack = plus(shape.slack, plus(key, dearest_value(property.member)));
    }
    for (const KeyClass& key_class : shape.classes) {
      shape.slack_per_key =
          std::max(shape.slack_per_key, times(free_members, slack_per_key(*key_class.rule)));
    }
  }

  Tables& tables_;
  const Stepper stepper_;
  const Speller& speller_;
  const Moves moves_;
  int64_t moves_made_ = 0;
  std::vector<bool> abandoned_ = std::vector<bool>(tables_.shapes.size());
};

}  // namespace

void settle(Tables& tables, const TokenIndex& index) { Settler(tables, index).run(); }

}  // namespace constrain
